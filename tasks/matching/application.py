"""Matching as the commands see it: two images in, tie points out."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unraster.dataloading.matching.dataset import TemplateBatch
from unraster.dataloading.matching.pairs import Pair, PairFiles, open_pairs
from unraster.dataloading.matching.results import Judged, Match
from unraster.errors import InputError
from unraster.graphs.graph import Graph
from unraster.graphs.writing import write_graphs
from unraster.runtime.device import autocast
from unraster.runtime.distributed import collectives
from unraster.runtime.files import atomic_write, require_not_inputs
from unraster.tasks.application import Application, Example, Request
from unraster.tasks.matching.filters import JudgeTask
from unraster.tasks.matching.task import MatchingTask
from unraster.tasks.matching.tie_points import Matcher, TiePoints
from unraster.tasks.prediction import check_output_suffix
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress, map_over_ranks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Shown(NamedTuple):
    search: Tensor
    template: Tensor
    match: Match


@APPLICATIONS.register("matching")
class MatchingApplication(Application):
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
        matcher = Matcher(self.task, net, dtype)
        tiles = matcher.tiles(pair)

        def match(tile: Any, report: ReportProgress) -> TiePoints:
            found = matcher.match(pair, tile)
            report(1)
            return found

        parts = map_over_ranks(match, tiles, [len(tile) for tile in tiles])
        points = TiePoints(*map(np.concatenate, zip(*parts, strict=True)))
        write = _write_table if suffix == ".csv" else _write_graph
        collectives.run_on_rank0(lambda: write(pair, points, request.out))
        summary = f"Wrote {len(points.scores)} match(es) from {sum(map(len, tiles))} places to {request.out}"
        if not len(points.scores):
            return summary
        x, y = np.median(points.found - points.nominal, 0)
        return f"{summary}. Their median shift is ({x:.1f}, {y:.1f}) radar pixels."

    def examples(self, predictions: list[Match], batch: TemplateBatch) -> Iterator[Example]:
        for match, search, template in zip(predictions, batch.search, batch.template, strict=True):
            title = f"{match.place.pair.files.group}: {match.error:.1f} pixels off, score {match.score:.2f}"
            fault = match.error * (match.error > self.task.config.score.within)
            yield Example(title, fault, Shown(search.mean(0).cpu(), template[:3].cpu().clone(), match))

    def labelled(self, batch: TemplateBatch) -> Iterator[Example]:
        true = [Match(place, place.shift, 1.0, 0.0, np.zeros(0)) for place in batch.places]
        return (each._replace(title=each.title.rpartition(":")[0]) for each in self.examples(true, batch))

    def draw(self, picture: Shown, axes: Axes) -> None:
        from matplotlib.patches import Rectangle

        search, template, match = picture
        wide, side = len(search), template.shape[-1]
        colours = template if len(template) == 3 else template[:1].expand(3, -1, -1)
        colours = (colours - colours.min()) / (colours.max() - colours.min() + 1e-6)
        axes.imshow(search.numpy(), "gray", extent=(0, wide, wide, 0))
        axes.imshow(
            colours.permute(1, 2, 0).numpy(), extent=(wide + 2, wide + 2 + side, (wide + side) / 2, (wide - side) / 2)
        )
        for shift, colour, width in ((match.place.shift, "deepskyblue", 3), (match.found, "orange", 1.2)):
            axes.add_patch(Rectangle(tuple(shift + (wide - side) / 2), side, side, fill=False, color=colour, lw=width))
        axes.set(xlim=(-1, wide + side + 2), ylim=(wide + 1, -1))
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.matching.synthetic import write_pairs

        write_pairs(folder / "data", 10, 0)
        write_pairs(folder / "unseen", 4, 1)
        return {
            "data.data_path": folder / "data",
            "data.max_val_samples": 128,
            "train.max_minutes": 1.2,
        }, folder / "unseen"


def _write_table(pair: Pair, points: TiePoints, out: Path) -> None:
    optical = pair.in_optical(points.nominal)
    columns = {
        ("sar_x", "sar_y"): pair.sar.affine.to_world(points.found),
        ("optical_x", "optical_y"): pair.optical.affine.to_world(optical),
        ("sar_column", "sar_row"): points.found.round(2),
        ("optical_column", "optical_row"): optical.round(2),
        ("shift_x", "shift_y"): (points.found - points.nominal).round(2),
        ("score",): points.scores[:, None].round(4),
    }
    with atomic_write(out) as partial, partial.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(name for names in columns for name in names)
        table.writerows([f"{value:.11g}" for value in row] for row in np.hstack(list(columns.values())))


def _write_graph(pair: Pair, points: TiePoints, out: Path) -> None:
    """An edge for each match, from where the optical image has a place to where the radar image has it."""
    affine, count = pair.sar.affine, len(points.scores)
    positions = np.concatenate([points.nominal, points.found]) * affine.spacing
    edges = np.arange(2 * count).reshape(2, count).T
    graph = Graph(positions, np.repeat(["optical", "sar"], count), edges, edge_scores=points.scores, directed=True)
    write_graphs([affine.placed(graph).described(source=str(pair.files.sar))], out)


_AT_ONCE = 64


@APPLICATIONS.register("goodness")
@APPLICATIONS.register("outliers")
class JudgeApplication(Application):
    legend = "Each picture is what the network judged by. Its title has the chance that the match is good."
    task: JudgeTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        """A chance for each row of a matcher's results."""
        if len(request.inputs) > 1:
            raise InputError(
                "This model judges one file of a matcher's results. To use it on images, predict with the matcher, and "
                f"add: --override output.{self.task.config.model.name} THIS_RUN"
            )
        results = self.task.opened(request.inputs[0])
        check_output_suffix(request, (".csv",))
        require_not_inputs([request.out], [results.path.with_suffix(".csv")])
        inputs, chances = results.file[self.task.key], []
        for start in range(0, len(inputs), _AT_ONCE):
            with torch.inference_mode(), autocast(self.task.device, dtype):
                logits = net(torch.from_numpy(inputs[start : start + _AT_ONCE]).float().to(self.task.device))
            chances += logits.mean((1, 2)).sigmoid().tolist()
        if collectives.rank() == 0:
            with atomic_write(request.out) as partial:
                partial.write_text("row,chance\n" + "".join(f"{row},{each:.4f}\n" for row, each in enumerate(chances)))
        return f"Wrote {len(chances)} chance(s) to {request.out}"

    def examples(self, predictions: dict[str, Any], batch: Judged) -> Iterator[Example]:
        for inputs, chance, good, row in zip(
            batch.inputs, *(each.tolist() for each in predictions.values()), strict=True
        ):
            title = f"row {row}, a {'good' if good else 'bad'} match: {chance:.2f}"
            yield Example(title, abs(chance - good) * ((chance >= 0.5) != good), inputs.mean(0))

    def draw(self, picture: Tensor, axes: Axes) -> None:
        axes.imshow(picture.cpu().numpy(), "gray")
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        raise InputError("This network learns from a matcher's results. Start with: unraster demo matching")
