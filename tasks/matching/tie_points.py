"""Matching two whole images: where to search, what the matcher finds there, and which matches to keep."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.array_types import Floats, Ints
from unraster.configs.user_code import is_user_class
from unraster.dataloading.matching.pairs import Pair
from unraster.errors import InputError
from unraster.runtime.device import autocast
from unraster.runtime.run.checkpoints import find_checkpoint, load_checkpoint
from unraster.tasks.load import load_model
from unraster.tasks.matching.filters import run_filter
from unraster.tasks.matching.task import MatchingTask

_TILE_SIDE = 768  # pixels; a goodness map is computed for one tile at a time
_PIXELS_PER_BATCH = 1 << 18  # of the search windows


class TiePoints(NamedTuple):
    """Matches between two images, as (x, y) in the radar image's pixels."""

    nominal: Floats  # (N, 2): where the georeference puts each template's centre
    matched: Floats  # (N, 2): where the matcher finds it
    scores: Floats  # (N,)

    @staticmethod
    def concatenate(parts: Sequence[TiePoints]) -> TiePoints:
        """Join any number of sets of tie points into one."""
        empty = TiePoints(np.zeros((0, 2)), np.zeros((0, 2)), np.zeros(0))
        return TiePoints(*map(np.concatenate, zip(empty, *parts, strict=True)))


class TiePointFinder:
    """Runs a trained matcher over a grid of search windows, with the match filters that the section `output` names."""

    def __init__(self, task: MatchingTask, net: nn.Module, dtype: torch.dtype) -> None:
        self._task, self._net, self._dtype = task, net, dtype
        self._data, self._output = task.config.data, task.config.output
        self._spacing = self._output.spacing or self._data.template // 2
        self._goodness_filters = [self._load_filter(path, "goodness") for path in self._output.goodness]
        self._outlier_filter = self._load_filter(self._output.outliers, "outliers") if self._output.outliers else None

    def plan_tiles(self, pair: Pair) -> list[Ints]:
        """Lay a centred grid of search windows over the pair. Return, for each tile, its windows' (N, 2) corners."""
        windows_per_tile = max(1, _TILE_SIDE // self._spacing)

        def split_axis(axis: int) -> list[Ints]:
            first, last = pair.low[axis], pair.high[axis] - self._data.search
            corners = np.arange(first + (last - first) % self._spacing // 2, last + 1, self._spacing)
            return np.array_split(corners, math.ceil(len(corners) / windows_per_tile))

        columns, rows = split_axis(0), split_axis(1)
        return [np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2) for ys, xs in product(rows, columns)]

    @torch.inference_mode()
    def match_tile(self, pair: Pair, corners: Ints) -> TiePoints:
        """Match the search windows whose top left pixels are the (N, 2) `corners`, and return the matches that pass."""
        if self._goodness_filters:
            corners = self._move_to_goodness_peaks(pair, corners)
        parts = []
        for centres, search, template in self._read_batches(pair, corners + (self._data.search - 1) / 2):
            with autocast(self._task.device, self._dtype):
                logits = self._net(search, template).float()
                shifts, scores = self._task.decode_shifts(logits)
                min_score = self._output.min_score
                if self._outlier_filter:
                    scores = run_filter(self._outlier_filter.net, logits[:, None]).sigmoid().cpu().numpy()
                    min_score = max(min_score, self._output.min_inlier)
            kept = scores >= min_score
            parts.append(TiePoints(centres[kept], (centres + shifts)[kept], scores[kept]))
        return TiePoints.concatenate(parts)

    def _read_batches(self, pair: Pair, centres: Floats) -> Iterator[tuple[Floats, Tensor, Tensor]]:
        """Yield the centres, search windows and templates of the places that have usable data."""
        device = self._task.device
        batch_size = max(1, _PIXELS_PER_BATCH // self._data.search**2)
        for start in range(0, len(centres), batch_size):
            samples = [
                (centre, *patches)
                for centre in centres[start : start + batch_size]
                if (patches := pair.read_matcher_inputs(centre, centre))
            ]
            if samples:
                usable_centres, search, template = zip(*samples, strict=True)
                yield np.array(usable_centres), torch.stack(search).to(device), torch.stack(template).to(device)

    def _move_to_goodness_peaks(self, pair: Pair, corners: Ints) -> Ints:
        """Move each window to the highest goodness within its cell of the grid, or drop it if that is too low."""
        spacing, search = self._spacing, self._data.search
        low = corners.min(0) - spacing
        side = int(np.ptp(corners, axis=0).max()) + 2 * spacing + search
        maps = [self._predict_goodness(trained, pair, low, side) for trained in self._goodness_filters]
        fused = getattr(np, self._output.fusion)(maps, axis=0)

        moves = np.array(list(product(range(-(spacing // 2), (spacing + 1) // 2), repeat=2)))
        candidates = (corners[:, None] + moves).clip(pair.low, pair.high - search)  # (N, moves, 2)
        template_corners = candidates - low + self._data.max_offset // 2
        goodness = fused[template_corners[..., 1], template_corners[..., 0]]
        best = candidates[np.arange(len(candidates)), goodness.argmax(1)]
        return best[goodness.max(1) >= self._output.min_goodness]

    def _predict_goodness(self, trained: Any, pair: Pair, low: Ints, side: int) -> Floats:
        """Return a map of the square at `low`: the probability of a good match for a template with its corner there."""
        sensor, template = trained.task.input_key, self._data.template
        image = pair.normalise(sensor, pair.read_patch(sensor, low + (side - 1) / 2, side), radius=template // 2)
        with autocast(self._task.device, trained.dtype):
            logits = trained.net(image[None].to(self._task.device)).float()[None]
        logits = functional.interpolate(logits, scale_factor=trained.net.stride, mode="bilinear")[..., :side, :side]
        # The filter has learned the mean logit over a template, so that is what a place is worth.
        logits = functional.avg_pool2d(logits, (1, template), stride=1)
        logits = functional.avg_pool2d(logits, (template, 1), stride=1)
        return logits[0, 0].sigmoid().cpu().numpy()

    def _load_filter(self, path: Path, task_name: str) -> Any:
        """Load a run of the task `goodness` or `outliers` as a `TrainedModel`, and check that it fits this matcher."""
        # `load_model` refuses a user's class too, but it advises flags that would here apply to the matcher.
        stored = load_checkpoint(find_checkpoint(path, "best.pt"))["config"]
        if user_classes := [name for name in (stored["task"], stored["model"]["name"]) if is_user_class(name)]:
            raise InputError(
                f"output.{task_name}: {path} needs {user_classes[0]!r}, and a checkpoint never makes a file run. "
                "A matcher takes only built-in filters: train one of those, or register yours in models/matching/."
            )
        if stored["task"] != task_name:
            raise InputError(f"output.{task_name}: {path} is a run of {stored['task']}. Give one of {task_name}.")
        trained: Any = load_model(path, self._task.device.type)
        if trained.task.input_shape != self._filter_input_shape(trained.task.input_key):
            raise InputError(
                f"output.{task_name}: {path} learned from a matcher of other sizes. Train it on this one's results."
            )
        return trained

    @torch.inference_mode()
    def _filter_input_shape(self, input_key: str) -> tuple[int, ...]:
        """Return the (C, H, W) that the array `input_key` has in this matcher's results."""
        spec = self._task.model_spec()
        if input_key != "heat":
            return spec.sar_channels if input_key == "sar" else spec.optical_channels, spec.template, spec.template
        # The model chooses the size of its heat map, so only a forward pass can tell.
        search = torch.zeros(1, spec.sar_channels, spec.search, spec.search, device=self._task.device)
        template = torch.zeros(1, spec.optical_channels, spec.template, spec.template, device=self._task.device)
        return tuple(self._net(search, template).shape)
