"""Matches between two whole images: where to look, what is found there, and which of it to keep."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.array_types import Floats, Ints
from unraster.dataloading.matching.dataset import mostly_known
from unraster.dataloading.matching.pairs import Pair
from unraster.errors import InputError
from unraster.runtime.device import autocast
from unraster.tasks.load import load_model
from unraster.tasks.matching.task import MatchingTask

_TILE = 768  # pixels of goodness that are worked out at once
_PIXELS_AT_ONCE = 1 << 18


class TiePoints(NamedTuple):
    """In the radar image's pixels."""

    nominal: Floats  # (N, 2) where the georeference puts a template's centre
    found: Floats  # (N, 2) where it is in the radar image
    scores: Floats


class Matcher:
    def __init__(self, task: MatchingTask, net: nn.Module, dtype: torch.dtype) -> None:
        self._task, self._net, self._dtype, self._output = task, net, dtype, task.config.output
        self._search, self._template = task.config.data.search, task.config.data.template
        self._spacing = self._output.spacing or self._template // 2
        self._goodness = [self._judge(path, "goodness") for path in self._output.goodness]
        self._outliers = self._output.outliers and self._judge(self._output.outliers, "outliers")

    def tiles(self, pair: Pair) -> list[Ints]:
        """Lists of search windows' first pixels, on a grid that is centred on the shared ground."""
        room = pair.high - pair.low - self._search
        lines = [
            np.arange(low + each % self._spacing // 2, low + each + 1, self._spacing)
            for low, each in zip(pair.low, room, strict=True)
        ]
        columns, rows = (np.array_split(line, -(-len(line) // max(1, _TILE // self._spacing))) for line in lines)
        return [np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2) for ys, xs in product(rows, columns)]

    @torch.inference_mode()
    def match(self, pair: Pair, corners: Ints) -> TiePoints:
        centres = (self._promising(pair, corners) if self._goodness else corners) + (self._search - 1) / 2
        parts = [TiePoints(np.zeros((0, 2)), np.zeros((0, 2)), np.zeros(0))]
        for places, search, template in self._batches(pair, centres):
            with autocast(self._task.device, self._dtype):
                logits = self._net(search, template)
                shifts, scores = self._task.shifts(logits)
                if self._outliers:
                    scores = self._outliers.net(logits[:, None]).mean((1, 2)).sigmoid().cpu().numpy()
            kept = scores >= max(self._output.min_score, self._output.min_inlier if self._outliers else 0)
            parts.append(TiePoints(places[kept], (places + shifts)[kept], scores[kept]))
        return TiePoints(*map(np.concatenate, zip(*parts, strict=True)))

    def _batches(self, pair: Pair, centres: Floats) -> Iterator[tuple[Floats, Tensor, Tensor]]:
        size = max(1, _PIXELS_AT_ONCE // self._search**2)
        for start in range(0, len(centres), size):
            usable = []
            for centre in centres[start : start + size]:
                sar, optical = (
                    pair.patch(pair.sar, centre, self._search),
                    pair.patch(pair.optical, centre, self._template),
                )
                if mostly_known(sar, optical):
                    usable.append((centre, pair.levelled(pair.sar, sar), pair.levelled(pair.optical, optical)))
            if usable:
                places, search, template = zip(*usable, strict=True)
                yield (
                    np.array(places),
                    torch.stack(search).to(self._task.device),
                    torch.stack(template).to(self._task.device),
                )

    def _promising(self, pair: Pair, corners: Ints) -> Ints:
        """Each window moved to the peak of the fused goodness within its share of the grid, if that is high enough."""
        low, side = (
            corners.min(0) - self._spacing,
            int(np.ptp(corners, axis=0).max()) + 2 * self._spacing + self._search,
        )
        maps = []
        for judge in self._goodness:
            raster, stride = getattr(pair, judge.task.key), judge.net.stride
            values = pair.levelled(raster, pair.patch(raster, low + (side - 1) / 2, side), self._template // 2)
            with autocast(self._task.device, judge.dtype):
                logits = judge.net(values[None].to(self._task.device))[None]
            # It learned the mean over a template, so that is what a place is worth.
            logits = functional.interpolate(logits, scale_factor=stride, mode="bilinear")[..., :side, :side]
            for size in ((1, self._template), (self._template, 1)):
                logits = functional.avg_pool2d(logits, size, 1)
            maps.append(logits[0, 0].sigmoid().cpu().numpy())
        fused = getattr(np, self._output.fusion)(maps, axis=0)
        around = np.array(list(product(range(-(self._spacing // 2), (self._spacing + 1) // 2), repeat=2)))
        options = (corners[:, None] + around).clip(pair.low, pair.high - self._search)
        worth = fused[*(options - low + (self._search - self._template) // 2).transpose(2, 0, 1)[::-1]]
        return options[np.arange(len(options)), worth.argmax(1)][worth.max(1) >= self._output.min_goodness]

    def _judge(self, path: Path, kind: str) -> Any:
        judge: Any = load_model(path, self._task.device.type)
        if judge.task.config.task != kind:
            raise InputError(f"output.{kind}: {path} is a run of {judge.task.config.task}. Give one of {kind}.")
        cells, (sar, optical) = (self._search - self._template) // self._task.stride + 1, self._task.channels
        sides = (self._template, self._template)
        shapes = {"heat": (1, cells, cells), "sar": (sar, *sides), "optical": (optical, *sides)}
        if judge.task.shape != shapes[judge.task.key]:
            raise InputError(
                f"output.{kind}: {path} learned from a matcher of other sizes. Train it on this one's results."
            )
        return judge
