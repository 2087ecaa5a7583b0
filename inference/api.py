"""The Python API: `unraster.load(MODEL).predict(image)`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from unraster.configs.loader import flatten_overrides
from unraster.errors import InputError, keyword_name
from unraster.graphs.graph import Graph
from unraster.graphs.interop import PublicGraph
from unraster.graphs.writing import PICTURE_SUFFIX
from unraster.runtime.files import atomic_write
from unraster.tasks.application import GraphOnImage, Request
from unraster.tasks.load import TrainedModel, load_model
from unraster.tasks.options import parse_options
from unraster.tasks.registries import registered_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(PublicGraph):
    """A predicted graph, which `plot` and `save` can draw over its image."""

    on_image: GraphOnImage = field(kw_only=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph in the format of the suffix of `path`. A .png shows it over its image."""
        if Path(path).suffix.lower() == PICTURE_SUFFIX:
            with atomic_write(Path(path)) as partial, partial.open("wb") as stream:
                self.on_image.with_graph(self).save_picture(stream)
        else:
            super().save(path)

    def _draw(self, axes: Axes) -> None:
        self.on_image.with_graph(self).draw(axes)


class Model:
    """A trained model, as `load` returns it. `net` is its PyTorch module, and `config` its config."""

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained
        self._application = trained.application
        self.config = trained.task.config
        self.net = trained.net

    def predict(self, source: Any, *, index: int | None = None, **options: Any) -> PublicGraph:
        """Return the graph of one sample. `source` is an array or a tensor, or a file, a folder or a list of files.

        If it holds several samples, `index` picks one. The options are the flags of `unraster predict` that describe an
        input, such as `pixel_size`.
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
        paths, array = paths_or_array(source)
        request = Request(paths, Path(), indices, pixel_size, job_options, array, option_name=keyword_name)
        for on_image in self._application.predict_graphs(self.net, self._trained.dtype, request):
            graph = on_image.graph
            values = {graph_field.name: getattr(graph, graph_field.name) for graph_field in fields(Graph)}
            yield Prediction(**values, on_image=on_image)


def load(
    model: str | os.PathLike[str], *, device: str | torch.device = "auto", overrides: Mapping[str, object] | None = None
) -> Model:
    """Load a checkpoint, the best checkpoint of a run folder, or shipped weights by their name, such as `afm-co`.

    `device` is "auto", "cpu", "cuda" or "cuda:N". `overrides` are config keys, as in `{"output.rotations": 1}`.
    """
    return Model(load_model(Path(model), str(device), flatten_overrides(overrides or {})))


def paths_or_array(source: Any) -> tuple[list[Path], np.ndarray | None]:
    """Return a caller's input as paths and None, or else as no paths and an array."""
    if isinstance(source, Iterator):
        source = list(source)
    elements = source if isinstance(source, list | tuple) else [source]
    if elements and all(isinstance(element, str | os.PathLike) for element in elements):
        return [Path(element) for element in elements], None
    try:
        return [], np.asarray(source.detach().cpu() if isinstance(source, torch.Tensor) else source)
    except ValueError as error:
        raise InputError(f"This is no array ({error}). Give slices of one size, or a path.") from None
