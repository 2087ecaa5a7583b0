"""A task's second interface: what `predict`, `evaluate`, `demo` and the pictures in TensorBoard need."""

import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import nn

from unraster.errors import InputError, OptionName, flag_name

if TYPE_CHECKING:  # matplotlib takes a second to import, and prediction does without
    from matplotlib.axes import Axes

    from unraster.graphs.graph import Graph
    from unraster.metrics.differences import Mark
    from unraster.models.common.onnx import OnnxSpec

_COLUMNS = 4
_PANEL, _TITLE, _GAP, _LINE = 3.0, 0.3, 0.06, 0.15  # inches


class Request(NamedTuple):
    """What `unraster predict` was asked for."""

    inputs: Sequence[Path]
    out: Path  # its suffix picks the format
    indices: Sequence[int] | None = None  # of each input's samples; None for all
    pixel_size: float | None = None  # for inputs that record none
    options: Any = None  # the job's own options, as the section that `Job.predict_options` names
    array: Any = None  # in place of `inputs`, from Python
    overwrite: bool = False  # whether files that exist may be replaced
    skip_existing: bool = False  # whether inputs whose results exist are to be passed over
    option_name: OptionName = flag_name  # how a message is to spell an option, such as `pixel_size`


class FinalScores(NamedTuple):
    """The scores of what `predict` gives, as `unraster score` computes them."""

    scores: dict[str, float]
    settings: dict[str, Any]  # the tolerances and thresholds
    pairs: list[tuple[Graph, Graph]]  # each image's predicted and true graph


class Example(NamedTuple):
    """One scored sample, for a report."""

    title: str
    faults: float  # 0 for a right answer
    picture: Any  # whatever `Application.draw` takes
    labels: Sequence[tuple[str, str]] = ()  # the true and the predicted one of each node, for the confusion matrix


class ReportPanel(NamedTuple):
    """A sample in the report, with what is right and wrong in it."""

    frames: Sequence[Any]  # (H, W) or (H, W, 3) of any range, with the top row first. The last is shown first
    extent: tuple[float, float, float, float]  # their left, right, bottom and top, in the marks' coordinates
    marks: Sequence[Mark]


class Application:
    """A user's own task needs none, or overrides what it wants."""

    legend: ClassVar[str] = ""  # how to read what `draw` draws
    demo_folders: ClassVar[tuple[str, ...]] = ("data", "unseen")  # that `demo` generates
    checks_outputs: ClassVar[bool] = (
        False  # `predict` heeds `overwrite` and `skip_existing` itself; else the command does
    )
    estimates: ClassVar[tuple[str, ...]] = ()  # the task's metrics that `final_scores` stands for in `evaluate`

    def __init__(self, task: Any) -> None:
        self.task = task

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        """Read the inputs, write the answers, and say in a line what was written. All ranks call it."""
        raise InputError(
            f"{type(self.task).__name__} does not say how to predict. Set its `application` to a subclass of "
            "unraster.Application that has the method `predict`."
        )

    def predict_graphs(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[Any]:
        """For Python: things with a `graph`, which can `draw` it, or be `showing` another, over its image."""
        raise InputError(f"A model of {self.task.config.task} gives no graph. Use the command: unraster predict")

    def final_scores(self, net: nn.Module, dtype: torch.dtype, dataset: Any) -> FinalScores | None:
        """For a task whose validation only estimates the scores of its predictions. All ranks call it."""
        return None

    def examples(self, predictions: Any, batch: Any) -> Iterator[Example]:
        """Each sample of a batch, given what `Task.predictions` made of it."""
        return iter(())

    def labelled(self, batch: Any) -> Iterator[Example]:
        """For `check`: each sample of a batch with its own labels."""
        return iter(())

    def report_panel(self, picture: Any) -> ReportPanel | None:
        """None for a task without graphs, whose report has what `draw` draws."""
        return None

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        raise InputError(
            f"A model of {self.task.config.task} cannot be written as ONNX. For a small checkpoint, write .pt."
        )

    def draw(self, picture: Any, axes: Axes) -> None:
        """Unless overridden, a picture is an image: (H, W), or (H, W, 3) from 0 to 1."""
        axes.imshow(picture.float().cpu().numpy() if isinstance(picture, torch.Tensor) else picture)
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        """The keys that train on demo data, and unseen data to show. Data may be generated into `folder`."""
        raise InputError("This task has no demo of its own. `unraster demo --help` lists those that have.")

    def contact_sheet(self, examples: Sequence[Example], caption: str = "", footnote: str = "") -> bytes:
        """A PNG of the examples, four to a row."""
        from matplotlib.figure import Figure

        footnotes = textwrap.wrap(footnote, 200)
        rows, top = -(-len(examples) // _COLUMNS), _TITLE * 1.5 if caption else 0
        width, height = (
            _COLUMNS * (_PANEL + _GAP) + _GAP,
            rows * (_PANEL + _TITLE) + top + _GAP + _LINE * len(footnotes),
        )
        figure = Figure(figsize=(width, height), dpi=100)
        size = min(11, 1500 / max(len(caption), 1))
        figure.text(0.5, 1 - _TITLE / height, caption, ha="center", size=size, weight="bold", parse_math=False)
        figure.text(0.5, _GAP / height, "\n".join(footnotes), ha="center", va="bottom", size=8, parse_math=False)
        for number, example in enumerate(examples):
            row, column = divmod(number, _COLUMNS)
            left, bottom = _GAP + column * (_PANEL + _GAP), height - top - (row + 1) * (_PANEL + _TITLE)
            axes = figure.add_axes((left / width, bottom / height, _PANEL / width, _PANEL / height))
            self.draw(example.picture, axes)
            colour = "#b3261e" if example.faults else "black"
            axes.set_title(textwrap.fill(example.title, 48), size=9, pad=3, color=colour, parse_math=False)
        png = io.BytesIO()
        figure.savefig(png, format="png")
        return png.getvalue()
