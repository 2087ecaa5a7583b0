"""`Application`: what a task adds to training for `predict`, `export`, `demo`, reports and pictures."""

import io
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import torch
from torch import nn

from unraster.errors import InputError, OptionName, flag_name

if TYPE_CHECKING:  # matplotlib takes a second to import, and prediction does without
    from matplotlib.axes import Axes

    from unraster.graphs.graph import Graph
    from unraster.metrics.differences import Mark
    from unraster.models.common.onnx import OnnxSpec

# The layout of a contact sheet. Lengths are in inches.
_COLUMNS = 4
_PANEL_SIDE = 3.0
_TITLE_HEIGHT = 0.3
_FOOTNOTE_LINE_HEIGHT = 0.15
_GAP = 0.06
_ERROR_COLOUR = "#b3261e"


class Request(NamedTuple):
    """The arguments of one call of `unraster predict`, or of `Model.predict` in Python."""

    inputs: Sequence[Path]  # files or folders
    out: Path  # its suffix picks the format
    indices: Sequence[int] | None = None  # the samples to take from each input; None for all
    pixel_size: float | None = None  # in the model's unit, for inputs that record none
    options: Any = None  # the job's own options, as the config section that `Job.predict_options` names
    array: Any = None  # a NumPy array that a Python caller gave in place of `inputs`
    overwrite: bool = False  # whether existing files may be replaced
    skip_existing: bool = False  # whether to leave out the inputs whose results exist
    option_name: OptionName = flag_name  # spells an option for a message: `--pixel-size` or `pixel_size=`


class FinalScores(NamedTuple):
    """The scores of whole predictions, as `unraster score` would compute them from the files of `predict`."""

    scores: dict[str, float]
    settings: dict[str, Any]  # the tolerances and thresholds that were used
    pairs: list[tuple[Graph, Graph]]  # each image's predicted and true graph


class Example(NamedTuple):
    """One sample to show in a report or in TensorBoard."""

    title: str
    faults: float  # how wrong its prediction is, with 0 for a right one; reports show the samples with the most
    picture: Any  # whatever `Application.draw` takes; it must be picklable, to be sent between ranks
    labels: Sequence[tuple[str, str]] = ()  # each node's true and predicted label, for the confusion matrix


class ReportPanel(NamedTuple):
    """A sample in the HTML report: its image, and marks for the right, missed and extra parts of its graph."""

    frames: Sequence[Any]  # slices of (H, W) or (H, W, 3), in any range and top row first; the last is shown first
    extent: tuple[float, float, float, float]  # the frames' left, right, bottom and top, in the marks' coordinates
    marks: Sequence[Mark]


class GraphOnImage(Protocol):
    """A predicted graph that can be drawn over the image that it was found in."""

    @property
    def graph(self) -> Graph:
        """The graph, in the coordinates in which it is written to files."""

    def with_graph(self, graph: Graph, /) -> GraphOnImage:
        """Return a copy with another graph, such as a subgraph, over the same image."""

    def draw(self, axes: Axes, /) -> None:
        """Draw the image and the graph on matplotlib axes."""

    def save_picture(self, stream: IO[bytes], /) -> None:
        """Write the image and the graph as a PNG."""


class Application:
    """What the commands other than `train` need from a task. Every method is optional, and so is the class.

    Name a subclass as the task's `application`, and override the methods of the commands that you want:

        unraster predict              predict
        Model.predict, in Python      predict_graphs
        reports and TensorBoard       examples, draw, report_panel, final_scores
        unraster check                labelled, draw
        unraster export, to ONNX      onnx_spec
        unraster demo                 demo

    A method's `net` is the trained model, in eval mode and without gradients, on `self.task.device`. Its `dtype` is the
    precision to autocast to.
    """

    # A sentence for the report on how to read the pictures of `draw`.
    legend: ClassVar[str] = ""
    # The subfolders that `demo` generates. The demo refuses to start if one exists.
    demo_folders: ClassVar[tuple[str, ...]] = ("data", "unseen")
    # Whether `predict` obeys `overwrite` and `skip_existing` itself. If not, the command checks `request.out` for it.
    handles_existing_outputs: ClassVar[bool] = False
    # The names of the task's metrics that `evaluate` leaves out, because `final_scores` replaces them.
    estimated_metrics: ClassVar[tuple[str, ...]] = ()

    def __init__(self, task: Any) -> None:
        self.task = task

    # Prediction

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        """Predict on `request.inputs`, write to `request.out`, and return a line that says what was written.

        All ranks call it, and the line of rank 0 is printed. `tasks.prediction.PredictionRunner` can share the inputs
        among the ranks and carry on past bad ones.
        """
        raise InputError(
            f"{type(self.task).__name__} does not say how to predict. Set its `application` to a subclass of "
            "unraster.Application that has the method `predict`."
        )

    def predict_graphs(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[GraphOnImage]:
        """Yield the graph of each sample in `request.array`, or else in `request.inputs`, and write no file."""
        raise InputError(f"A model of {self.task.config.task} gives no graph. Use the command: unraster predict")

    def final_scores(self, net: nn.Module, dtype: torch.dtype, dataset: Any) -> FinalScores | None:
        """Score whole predictions on the task's `test_set`, for `evaluate`. All ranks call it.

        Override it where the task's metrics only estimate those scores, for example from patches.
        """
        return None

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        """Describe how to export `net` to ONNX. `nodes` is the fixed length to which lists of nodes are padded."""
        raise InputError(
            f"A model of {self.task.config.task} cannot be written as ONNX. For a small checkpoint, write .pt."
        )

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        """Generate demo data in `folder`. Return the config overrides that train on it, and the path of test data."""
        raise InputError("This task has no demo of its own. `unraster demo --help` lists those that have.")

    # Pictures

    def examples(self, predictions: Any, batch: Any) -> Iterator[Example]:
        """Yield each sample of a validation batch with its prediction. `predictions` is from `Task.predictions`."""
        return iter(())

    def labelled(self, batch: Any) -> Iterator[Example]:
        """Yield each sample of a batch, which is on the CPU, with its true labels, so that a user can check them."""
        return iter(())

    def draw(self, picture: Any, axes: Axes) -> None:
        """Draw an `Example.picture` on matplotlib axes. By default it is an image: (H, W), or (H, W, 3) from 0 to 1."""
        axes.imshow(picture.float().cpu().numpy() if isinstance(picture, torch.Tensor) else picture)
        axes.set_axis_off()

    def report_panel(self, picture: Any) -> ReportPanel | None:
        """Turn an `Example.picture` into an interactive panel of the report. With None, the report uses `draw`."""
        return None

    def draw_contact_sheet(self, examples: Sequence[Example], caption: str = "", footnote: str = "") -> bytes:
        """Draw the examples in a grid of four columns, with red titles for wrong ones, and return it as a PNG."""
        from matplotlib.figure import Figure

        footnote_lines = textwrap.wrap(footnote, 200)
        caption_height = _TITLE_HEIGHT * 1.5 if caption else 0
        column_width = _PANEL_SIDE + _GAP
        row_height = _PANEL_SIDE + _TITLE_HEIGHT
        rows = math.ceil(len(examples) / _COLUMNS)
        width = _COLUMNS * column_width + _GAP
        height = rows * row_height + caption_height + _GAP + _FOOTNOTE_LINE_HEIGHT * len(footnote_lines)

        figure = Figure(figsize=(width, height), dpi=100)
        font_size = min(11, 1500 / max(len(caption), 1))  # a long caption shrinks to fit on one line
        centred: dict[str, Any] = {"ha": "center", "parse_math": False}
        figure.text(0.5, 1 - _TITLE_HEIGHT / height, caption, size=font_size, weight="bold", **centred)
        figure.text(0.5, _GAP / height, "\n".join(footnote_lines), va="bottom", size=8, **centred)
        for index, example in enumerate(examples):
            row, column = divmod(index, _COLUMNS)
            left = _GAP + column * column_width
            bottom = height - caption_height - (row + 1) * row_height
            axes = figure.add_axes((left / width, bottom / height, _PANEL_SIDE / width, _PANEL_SIDE / height))
            self.draw(example.picture, axes)
            colour = _ERROR_COLOUR if example.faults else "black"
            axes.set_title(textwrap.fill(example.title, 48), size=9, pad=3, color=colour, parse_math=False)
        png = io.BytesIO()
        figure.savefig(png, format="png")
        return png.getvalue()
