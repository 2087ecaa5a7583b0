"""For `predict` with a task whose results are graphs: the images of a request, and graph files or pictures of them."""

import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from unraster.dataloading.io.folders import find_images
from unraster.errors import InputError
from unraster.graphs.formats import graph_format
from unraster.graphs.graph import Graph
from unraster.graphs.writing import (
    PICTURE,
    GraphPrediction,
    checked_suffix,
    graph_destinations,
    loss_note,
    write_graphs,
)
from unraster.runtime.distributed import collectives
from unraster.runtime.files import write_bytes
from unraster.tasks.application import Request
from unraster.tasks.prediction import Output, Predict, PredictionRunner, WorkItem
from unraster.tasks.sharding import ReportProgress


class GraphResult(NamedTuple):
    graph: Graph
    picture: bytes | None


def to_graph_result(answer: GraphPrediction, output: Output) -> tuple[Output, GraphResult]:
    """Light enough to be held, or sent to another rank."""
    if output.path.suffix.lower() != PICTURE:
        return output, GraphResult(answer.graph, None)
    answer.save_picture(png := io.BytesIO())
    return output, GraphResult(answer.graph, png.getvalue())


class GraphPredictionRunner(PredictionRunner):
    def __init__(self, request: Request, suffixes: Sequence[str]) -> None:
        checked_suffix(request.out, suffixes)
        super().__init__(request, shared=graph_format(request.out).holds_several)
        self._lost, self._empty = set[str](), 0

    def deliver(
        self, jobs: list[WorkItem], predict: Predict, read: Iterable[Path], notes: Callable[[], list[str]] = list
    ) -> str:
        """Run the jobs, whose results are those of `to_graph_result`, and say what came of it."""
        self.run(jobs, predict, self._write, read)
        lost, empty = zip(*collectives.all_gather((self._lost, self._empty)), strict=True)
        said = [f"Nothing was found in {sum(empty)} of them, so their graphs are empty."] if any(empty) else []
        said += [loss_note(set().union(*lost), self._request.out)] if any(lost) else []
        return self.summary(f"{len(self.written)} graph(s)", [*said, *notes()])

    def _write(self, results: Iterable[GraphResult], path: Path) -> None:
        def counted(result: GraphResult) -> GraphResult:
            self._empty += not len(result.graph.positions)
            return result

        if path.suffix.lower() == PICTURE:
            (result,) = map(counted, results)
            write_bytes(path, result.picture or b"")
        else:
            self._lost |= write_graphs((counted(result).graph for result in results), path)


def requested_images(request: Request) -> list[tuple[Path, ...]]:
    found = [files for path in request.inputs for files in find_images(path).values()]
    if request.indices and not 0 <= min(request.indices) <= max(request.indices) < len(found):
        raise InputError(f"There are {len(found)} images, so --index takes 0 to {len(found) - 1}.")
    return found if request.indices is None else [found[index] for index in request.indices]


def predict_images(
    request: Request,
    suffixes: Sequence[str],
    size_of: Callable[[tuple[Path, ...]], float],
    answer: Callable[[tuple[Path, ...], ReportProgress], GraphPrediction],
) -> str:
    """A graph for each image. `size_of` checks what its files' headers tell, and gives the work that it will be."""
    if request.indices is not None:
        raise InputError("--index picks stacks from a file of many. Name the images that you want instead.")
    runner = GraphPredictionRunner(request, suffixes)
    images = runner.checked(request.inputs, lambda path: find_images(path).items())
    paths = graph_destinations(request.out, [name for name, _ in images])
    planned = [WorkItem(files[0], 0, [Output(path)], files) for (_, files), path in zip(images, paths, strict=True)]
    return runner.deliver(
        runner.checked(planned, lambda job: [job._replace(size=size_of(job.input))]),
        lambda job, done: [to_graph_result(answer(job.input, done), job.outputs[0])],
        (file for _, files in images for file in files),
    )
