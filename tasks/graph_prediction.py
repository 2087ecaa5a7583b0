"""Running `predict` for a task whose results are graphs, which are written as graph files or as pictures."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from unraster.dataloading.io.folders import find_images
from unraster.errors import InputError
from unraster.graphs.formats import graph_format
from unraster.graphs.graph import Graph
from unraster.graphs.writing import (
    PICTURE_SUFFIX,
    GraphPrediction,
    format_lost_features,
    name_graph_files,
    write_graphs,
)
from unraster.runtime.distributed import collectives
from unraster.runtime.files import write_bytes
from unraster.runtime.output_names import require_suffix
from unraster.tasks.application import Request
from unraster.tasks.prediction import Output, PredictionRunner, PredictItem, WorkItem
from unraster.tasks.sharding import ReportProgress


class GraphResult(NamedTuple):
    """A prediction without its image, and so small enough to be held in memory or sent to another rank."""

    graph: Graph
    picture: bytes | None  # a PNG, if that is what is to be written


def to_graph_result(prediction: GraphPrediction, output: Output) -> tuple[Output, GraphResult]:
    """Reduce a prediction to what its `output` needs, in the form that `GraphPredictionRunner` takes."""
    if output.path.suffix.lower() != PICTURE_SUFFIX:
        return output, GraphResult(prediction.graph, None)
    png = io.BytesIO()
    prediction.save_picture(png)
    return output, GraphResult(prediction.graph, png.getvalue())


class GraphPredictionRunner(PredictionRunner):
    """A runner that writes graphs in the format of the suffix of `--out`, which must be one of `suffixes`."""

    def __init__(self, request: Request, suffixes: Sequence[str]) -> None:
        require_suffix(request.out, suffixes)
        super().__init__(request, shared=graph_format(request.out).holds_several)
        self._lost_features: set[str] = set()  # what the format could not hold
        self._empty_graphs = 0

    def run_and_summarise(
        self, items: list[WorkItem], predict: PredictItem, read: Iterable[Path], notes: Callable[[], list[str]] = list
    ) -> str:
        """Call `run` and return the `summary`. `predict` gives results of `to_graph_result`.

        `notes` is called after the run, for further lines of the summary.
        """
        self.run(items, predict, self._write, read)
        lost_by_rank, empty_by_rank = zip(
            *collectives.all_gather((self._lost_features, self._empty_graphs)), strict=True
        )
        lines = []
        if empty_graphs := sum(empty_by_rank):
            lines.append(f"Nothing was found in {empty_graphs} of them, so their graphs are empty.")
        if lost_features := set().union(*lost_by_rank):
            lines.append(format_lost_features(lost_features, self._request.out))
        return self.summarise(f"{len(self.written_paths)} graph(s)", [*lines, *notes()])

    def _write(self, results: Iterable[GraphResult], path: Path) -> None:
        results = self._count_empty(results)
        if path.suffix.lower() == PICTURE_SUFFIX:
            (result,) = results
            write_bytes(path, result.picture or b"")
        else:
            self._lost_features |= write_graphs((result.graph for result in results), path)

    def _count_empty(self, results: Iterable[GraphResult]) -> Iterator[GraphResult]:
        for result in results:
            if not len(result.graph.positions):
                self._empty_graphs += 1
            yield result


def requested_images(request: Request) -> list[tuple[Path, ...]]:
    """Return the files of each image in the request's inputs, or of those at its `indices`, counted over all inputs."""
    images = [files for path in request.inputs for files in find_images(path).values()]
    if request.indices is None:
        return images
    if not all(0 <= index < len(images) for index in request.indices):
        option = request.option_name("index")
        raise InputError(f"There are {len(images)} images, so {option} takes 0 to {len(images) - 1}.")
    return [images[index] for index in request.indices]


def predict_images(
    request: Request,
    suffixes: Sequence[str],
    size_of: Callable[[tuple[Path, ...]], float],
    predict: Callable[[tuple[Path, ...], ReportProgress], GraphPrediction],
) -> str:
    """Predict and write a graph for each image of the request, and return the summary. All ranks call it.

    Both functions take an image's files. `size_of` raises an InputError for what their headers show to be wrong, and
    otherwise returns the amount of work in any unit. `suffixes` are the formats that `--out` may have.
    """
    if request.indices is not None:
        option = request.option_name("index")
        raise InputError(f"{option} picks samples from a file of many. Name the images that you want instead.")
    runner = GraphPredictionRunner(request, suffixes)
    images = runner.check_inputs(request.inputs, lambda path: find_images(path).items())
    paths = name_graph_files(request.out, [name for name, _ in images])
    unsized = [WorkItem(files[0], 0, [Output(path)], files) for (_, files), path in zip(images, paths, strict=True)]
    items = runner.check_inputs(unsized, lambda item: [item._replace(size=size_of(item.input))])

    def predict_item(item: WorkItem, report_progress: ReportProgress) -> list[tuple[Output, GraphResult]]:
        return [to_graph_result(predict(item.input, report_progress), item.outputs[0])]

    return runner.run_and_summarise(items, predict_item, read=(file for _, files in images for file in files))
