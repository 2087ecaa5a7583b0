"""What `predict`, `demo` and the reports do with a matcher and with the match filters."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unraster.array_types import Floats, Ints
from unraster.dataloading.matching.dataset import TemplateBatch
from unraster.dataloading.matching.filter_dataset import FilterBatch
from unraster.dataloading.matching.layouts import PairFiles
from unraster.dataloading.matching.pairs import Pair, open_pairs
from unraster.dataloading.matching.results import Match
from unraster.errors import InputError
from unraster.graphs.graph import Graph
from unraster.graphs.writing import write_graphs
from unraster.runtime.device import autocast
from unraster.runtime.distributed import collectives
from unraster.runtime.files import atomic_write, require_not_inputs
from unraster.tasks.application import Application, Example, Request
from unraster.tasks.matching.filters import GOOD_THRESHOLD, FilterTask, run_filter
from unraster.tasks.matching.task import MatchingTask
from unraster.tasks.matching.tie_points import TiePointFinder, TiePoints
from unraster.tasks.prediction import check_output_suffix
from unraster.tasks.registries import APPLICATIONS, registered_name
from unraster.tasks.sharding import ReportProgress, map_over_ranks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FILTER_BATCH_SIZE = 64


class MatchPicture(NamedTuple):
    """What is drawn of one sample. The shifts are (x, y) in pixels from the search window's centre."""

    search: Tensor  # (H, W): the mean of its bands
    template: Tensor  # (C, H, W): up to three bands
    true_shift: Floats
    predicted_shift: Floats

    @staticmethod
    def from_batch(batch: TemplateBatch, index: int, predicted_shift: Floats) -> MatchPicture:
        """Copy a sample of `batch` to the CPU."""
        search, template = batch.search[index].mean(0).cpu(), batch.template[index, :3].cpu().clone()
        return MatchPicture(search, template, batch.locations[index].shift, predicted_shift)


@APPLICATIONS.register("matching")
class MatchingApplication(Application):
    """Takes a radar and an optical image, and writes the tie points between them."""

    legend = (
        "The radar window is grey, with the optical template beside it. Orange is where it was found, blue where it is."
    )
    task: MatchingTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        suffix = check_output_suffix(request, (".csv", ".geojson", ".json"))
        if len(request.inputs) != 2:
            raise InputError("Give two images: first the radar's, then the optical one.")
        sar, optical = request.inputs
        (pair,) = open_pairs([PairFiles(sar.stem, sar, optical, sar.stem)], self.task.config.data, self.task.channels)
        finder = TiePointFinder(self.task, net, dtype)
        tiles = finder.plan_tiles(pair)
        window_counts = [len(corners) for corners in tiles]

        def match_tile(corners: Ints, report_progress: ReportProgress) -> TiePoints:
            points = finder.match_tile(pair, corners)
            report_progress(1)
            return points

        points = TiePoints.concatenate(list(map_over_ranks(match_tile, tiles, window_counts)))
        write = _write_table if suffix == ".csv" else _write_graph
        collectives.run_on_rank0(lambda: write(pair, points, request.out))
        summary = f"Wrote {len(points.scores)} match(es) from {sum(window_counts)} places to {request.out}"
        if not len(points.scores):
            return summary
        x, y = np.median(points.matched - points.nominal, 0)
        return f"{summary}. Their median shift is ({x:.1f}, {y:.1f}) radar pixels."

    def examples(self, predictions: list[Match], batch: TemplateBatch) -> Iterator[Example]:
        for index, match in enumerate(predictions):
            title = f"{match.location.pair.files.group}: {match.error:.1f} pixels off, score {match.score:.2f}"
            fault = match.error if match.error > self.task.config.score.within else 0.0
            yield Example(title, fault, MatchPicture.from_batch(batch, index, match.predicted_shift))

    def labelled(self, batch: TemplateBatch) -> Iterator[Example]:
        for index, location in enumerate(batch.locations):
            yield Example(location.pair.files.group, 0.0, MatchPicture.from_batch(batch, index, location.shift))

    def draw(self, picture: MatchPicture, axes: Axes) -> None:
        from matplotlib.patches import Rectangle

        search, template, true_shift, predicted_shift = picture
        search_side, side = len(search), template.shape[-1]
        left, top = search_side + 2, (search_side - side) / 2  # of the template, which is drawn beside the window
        colours = template if len(template) == 3 else template[:1].expand(3, -1, -1)
        colours = (colours - colours.min()) / (colours.max() - colours.min() + 1e-6)
        axes.imshow(search.numpy(), "gray", extent=(0, search_side, search_side, 0))
        axes.imshow(colours.permute(1, 2, 0).numpy(), extent=(left, left + side, top + side, top))
        axes.add_patch(Rectangle(tuple(true_shift + top), side, side, fill=False, color="deepskyblue", lw=3))
        axes.add_patch(Rectangle(tuple(predicted_shift + top), side, side, fill=False, color="orange", lw=1.2))
        axes.set(xlim=(-1, left + side), ylim=(search_side + 1, -1))
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.matching.synthetic import write_pairs

        write_pairs(folder / "data", count=10, seed=0)
        write_pairs(folder / "unseen", count=4, seed=1)
        settings = {"data.data_path": folder / "data", "data.max_val_samples": 128, "train.max_minutes": 1.2}
        return settings, folder / "unseen"


def _write_table(pair: Pair, points: TiePoints, out: Path) -> None:
    optical_pixels = pair.to_optical_pixels(points.nominal)
    columns = {
        ("sar_x", "sar_y"): pair.sar.affine.to_world(points.matched),
        ("optical_x", "optical_y"): pair.optical.affine.to_world(optical_pixels),
        ("sar_column", "sar_row"): points.matched.round(2),
        ("optical_column", "optical_row"): optical_pixels.round(2),
        ("shift_x", "shift_y"): (points.matched - points.nominal).round(2),
        ("score",): points.scores[:, None].round(4),
    }
    with atomic_write(out) as partial, partial.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(name for names in columns for name in names)
        table.writerows([f"{value:.11g}" for value in row] for row in np.hstack(list(columns.values())))


def _write_graph(pair: Pair, points: TiePoints, out: Path) -> None:
    """Write an edge for each match, from where the optical image has a place to where the radar image has it."""
    affine, count = pair.sar.affine, len(points.scores)
    positions = np.concatenate([points.nominal, points.matched]) * affine.spacing
    edges = np.arange(2 * count).reshape(2, count).T
    graph = Graph(positions, np.repeat(["optical", "sar"], count), edges, edge_scores=points.scores, directed=True)
    write_graphs([affine.map_from_image_frame(graph).with_attributes(source=str(pair.files.sar))], out)


@APPLICATIONS.register("goodness")
@APPLICATIONS.register("outliers")
class FilterApplication(Application):
    """Takes a matcher's results, and writes for each of their rows the probability that the match is good."""

    legend = "Each picture is the filter's input. Its title ends with the probability that the match is good."
    task: FilterTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        task = self.task
        if len(request.inputs) > 1:
            raise InputError(
                "This model filters one file of a matcher's results. To use it on images, predict with the matcher, "
                f"and add: --override output.{registered_name(task)} THIS_RUN"
            )
        results = task.open_results(request.inputs[0])
        check_output_suffix(request, (".csv",))
        require_not_inputs([request.out], [results.path.with_suffix(".csv")])
        inputs, probs = results.file[task.input_key], []
        for start in range(0, len(inputs), _FILTER_BATCH_SIZE):
            batch = torch.from_numpy(inputs[start : start + _FILTER_BATCH_SIZE]).float().to(task.device)
            with torch.inference_mode(), autocast(task.device, dtype):
                probs += run_filter(net, batch).sigmoid().tolist()
        if collectives.rank() == 0:
            with atomic_write(request.out) as partial:
                partial.write_text("row,chance\n" + "".join(f"{row},{prob:.4f}\n" for row, prob in enumerate(probs)))
        return f"Wrote the probabilities of {len(probs)} match(es) to {request.out}"

    def examples(self, predictions: dict[str, Tensor], batch: FilterBatch) -> Iterator[Example]:
        samples = zip(
            batch.inputs, predictions["chance"].tolist(), batch.good.tolist(), batch.rows.tolist(), strict=True
        )
        for inputs, prob, good, row in samples:
            title = f"row {row}, a {'good' if good else 'bad'} match: {prob:.2f}"
            is_right = (prob >= GOOD_THRESHOLD) == good
            yield Example(title, 0.0 if is_right else abs(prob - good), inputs.mean(0))

    def draw(self, picture: Tensor, axes: Axes) -> None:
        axes.imshow(picture.cpu().numpy(), "gray")
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        raise InputError("This network learns from a matcher's results. Start with: unraster demo matching")
