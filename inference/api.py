"""A trained model, for programs: `unraster.load(MODEL).predict(image)`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from unraster.errors import InputError, keyword_name
from unraster.graphs.graph import Graph
from unraster.graphs.interop import PublicGraph
from unraster.graphs.writing import PICTURE
from unraster.runtime.files import atomic_write
from unraster.tasks.application import Request
from unraster.tasks.load import TrainedModel, load_model
from unraster.tasks.options import parse_options
from unraster.tasks.registries import registered_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(PublicGraph):
    """A graph that knows its image."""

    answer: Any = None

    def save(self, path: str | os.PathLike[str]) -> None:
        if Path(path).suffix.lower() == PICTURE:
            with atomic_write(Path(path)) as partial, partial.open("wb") as stream:
                self.answer.showing(self).save_picture(stream)
        else:
            super().save(path)

    def _draw(self, axes: Axes) -> None:
        self.answer.showing(self).draw(axes)


class Model:
    def __init__(self, trained: TrainedModel) -> None:
        self._trained, self._application = trained, trained.application
        self.config, self.net = trained.task.config, trained.net

    def predict(self, source: Any, *, index: int | None = None, **options: Any) -> PublicGraph:
        """The graph of an array, or of a file, folder or list of files with one sample; of several, of that at `index`.

        The options are the flags of `unraster predict` that describe an input, such as `pixel_size`.
        """
        graphs = list(islice(self.predict_all(source, indices=None if index is None else [index], **options), 2))
        if len(graphs) > 1:
            cure = "Pick one with index=" if index is None else "index= counts within a file or a group: name one"
            raise InputError(f"There are several samples in this. {cure}, or use predict_all.")
        return graphs[0]

    def predict_all(
        self, source: Any, *, indices: list[int] | None = None, pixel_size: float | None = None, **options: Any
    ) -> Iterator[PublicGraph]:
        """Yield the graph of each sample in `source`, or of those at `indices`. The options are as for `predict`."""
        if pixel_size is not None and not (isinstance(pixel_size, Real) and float(pixel_size) > 0):
            raise InputError(f"pixel_size is {pixel_size!r}. Give a number above 0.")
        job_options = parse_options(registered_name(self._trained.task), options, keyword_name)
        request = Request([], Path(), indices, pixel_size, job_options, option_name=keyword_name)
        sources = list(source) if isinstance(source, list | tuple | Iterator) else [source]
        if sources and all(isinstance(each, str | os.PathLike) for each in sources):
            request = request._replace(inputs=[Path(each) for each in sources])
        else:
            try:
                source = sources if isinstance(source, Iterator) else source
                array = np.asarray(source.detach().cpu() if isinstance(source, torch.Tensor) else source)
            except ValueError as error:
                raise InputError(f"This is no array ({error}). Give slices of one size, or a path.") from None
            request = request._replace(array=array)
        try:
            for answer in self._application.predict_graphs(self.net, self._trained.dtype, request):
                graph = answer.graph
                yield Prediction(**{each.name: getattr(graph, each.name) for each in fields(Graph)}, answer=answer)
        except InputError as error:  # its cure names the command's flag
            message = str(error)
            for flag in ("pixel-size-y", "pixel-size", "z-step", "order", "axes", "index"):
                message = message.replace(f"--{flag}", f"{flag.replace('-', '_')}=")
            raise InputError(message) from None


def load(
    model: str | os.PathLike[str], *, device: str | torch.device = "auto", overrides: Mapping[str, object] | None = None
) -> Model:
    """`model` is a checkpoint, a run folder or `afm-co`. `overrides` are keys, as in {"output.rotations": 1}."""
    return Model(
        load_model(Path(model), str(device), [str(word) for pair in (overrides or {}).items() for word in pair])
    )
