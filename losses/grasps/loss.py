"""The set loss of the grasp task, whose matching and terms depend on the stage of training."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from unraster.configs.grasps import GraspConfig
from unraster.dataloading.grasps.dataset import GraspBatch
from unraster.dataloading.grasps.hand import Grasps, Hand
from unraster.losses.base import TaskLoss
from unraster.losses.grasps.assignments import Assignments
from unraster.losses.grasps.terms import grasp_losses, match_grasps

# These wait for the last stage. While matches may still change, they would drive all queries to one safe grasp.
_LAST_STAGE_TERMS = ("penetration", "distance")


@dataclass(frozen=True)
class GraspSpec:
    """What a grasp model and its loss must know of the hand and the data."""

    num_joints: int
    get_hand: Callable[[], Hand]  # the first call reads the hand's file, which prediction does without
    assignments: Assignments | None  # the matches of the training objects; None outside training


class GraspLoss(TaskLoss):
    """Matches the last layer's (layers, B, queries) grasps to the true ones, and compares every layer with those."""

    config: GraspConfig
    spec: GraspSpec

    def counts(self, batch: GraspBatch) -> dict[str, int]:
        num_matches = sum(min(len(obj.poses), self.config.model.queries) for obj in batch.objects)
        return dict.fromkeys(self._active_terms(batch.stage), num_matches)

    def __call__(self, outputs: Grasps, batch: GraspBatch) -> dict[str, Tensor]:
        matches = self._find_matches(Grasps(*(field[-1].detach() for field in outputs)), batch)
        samples, queries = (matches >= 0).nonzero().T
        layers = slice(-1, None) if batch.stage == "validation" else slice(None)
        predicted = outputs.select((layers, samples, queries))
        targets = batch.targets.select((samples, matches[samples, queries]))
        terms = self._active_terms(batch.stage)
        hand, reach = self.spec.get_hand(), self.config.model.reach
        losses = grasp_losses(predicted, targets, batch.clouds[samples], hand, reach, terms)
        return {name: losses[name] for name in terms}

    def _active_terms(self, stage: str) -> list[str]:
        left_out = () if stage in ("penetration", "validation") else _LAST_STAGE_TERMS
        return [name for name, weight in self.config.train.loss_weights.items() if weight and name not in left_out]

    def _find_matches(self, predicted: Grasps, batch: GraspBatch) -> Tensor:
        """Return (B, queries) indices of targets. Only validation and the dynamic stage ignore earlier matches."""

        def match_afresh() -> Tensor:
            return match_grasps(
                predicted, batch.targets, batch.valid_mask, self.config.matcher, self.config.model.reach
            )

        assignments = self.spec.assignments
        if assignments is None or batch.stage == "validation":
            return match_afresh()
        if batch.stage == "dynamic":
            matches = match_afresh()
            if predicted.joints.isfinite().all():
                assignments.record(batch.object_ids, matches, batch.step)
            return matches
        frozen, is_frozen = assignments.look_up(batch.object_ids)
        if is_frozen.all():
            return frozen.to(self.device)
        return torch.where(is_frozen[:, None].to(self.device), frozen.to(self.device), match_afresh())
