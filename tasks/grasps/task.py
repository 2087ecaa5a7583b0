"""An object's point cloud into a set of different grasps, trained in three stages."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from unraster.array_types import Floats
from unraster.configs.grasps import GraspConfig
from unraster.dataloading.grasps import dataset
from unraster.dataloading.grasps.dataset import CloudBatch, CloudDataset, centre_of
from unraster.dataloading.grasps.files import Thing, read_things
from unraster.dataloading.grasps.hand import Grasps, Hand
from unraster.dataloading.grasps.hand_files import read_hand
from unraster.dataloading.old_splits import refuse_both, split_items
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, format_list
from unraster.graphs.kdtree import KDTree
from unraster.losses.grasps import grasp_losses, match_grasps
from unraster.metrics.grasps import SHALLOW, contacts, diversity, q1
from unraster.models.grasps.grasp_transformer import GraspTransformer
from unraster.runtime.device import to_device
from unraster.runtime.distributed import collectives
from unraster.runtime.files import atomic_write
from unraster.tasks.base import Progress, Task
from unraster.tasks.grasps.assignments import Assignments
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.engine import Engine
    from ignite.metrics import Metric


class Grasped(NamedTuple):
    """One object's predicted grasps, from its centre."""

    thing: Thing
    grasps: Grasps


@TASKS.register("grasps")
class GraspTask(Task[GraspConfig, CloudBatch]):
    schema = GraspConfig
    collate = staticmethod(dataset.collate)
    joint_names: list[str] | None = None
    limits: Floats  # (2, J)
    assignments: Assignments | None = None
    _progress = Progress(0, None, 0)

    @cached_property
    def hand(self) -> Hand:
        hand = read_hand(self.config.hand, self.device)
        limits = torch.stack([hand.low, hand.high]).cpu().numpy()
        if self.joint_names and (self.joint_names != hand.joint_names or not np.allclose(self.limits, limits)):
            raise InputError(
                f"{self.config.hand.file} has other joints than this model's hand. Give that as hand.file."
            )
        self.joint_names, self.limits = hand.joint_names, limits
        return hand

    def labelled(self, path: Path) -> list[Thing]:
        things = read_things([path], self.config.data, self.hand.joint_names, labelled=True)
        (low, high), angles = self.limits, np.concatenate([thing.poses[:, :-6] for thing in things])
        beyond = (np.abs(angles - (low + high) / 2) > 0.7 * (high - low)).mean(0) > 0.25
        if names := [name for name, far in zip(self.hand.joint_names, beyond, strict=True) if far]:
            raise InputError(
                f"{path}: the angles of {format_list(names, 3)} lie far beyond the hand's limits. Give them in radians, "
                "in the order of the hand's joints, and their own hand as hand.file."
            )
        return things

    def split(self) -> tuple[list[Thing], list[Thing]]:
        data = self.config.data
        things = self.labelled(data.data_path)
        if data.val_path:
            refuse_both(data.val_objects, "data.val_objects")
            return things, self.labelled(data.val_path)[: data.max_val_samples]
        shapes = [hash(thing.points.tobytes()) for thing in things]
        return split_items(things, [thing.code for thing in things], data, data.val_objects, shapes)

    def dataset(self, things: Sequence[Thing], at_least: int = 1) -> CloudDataset:
        return CloudDataset(things, self.config.data.points, self.config.model, self.limits, at_least)

    def datasets(self) -> Splits:
        (train, val), config = self.split(), self.config
        distances = np.concatenate([np.abs(thing.poses[:, -3:] - centre_of(thing)).max(1) for thing in train])
        notes = [f"Validation is on {format_list(sorted({thing.code for thing in val}), 3)}."]
        if beyond := (distances > config.model.reach).mean():
            notes.append(
                f"{beyond:.1%} of the grasps lie beyond model.reach, up to {distances.max():.3g} m from their object."
            )
        if beyond > 0.1:
            raise InputError(f"{config.data.data_path}: {notes[-1]} Raise it, or give the grasps in metres.")
        self.assignments = Assignments(train, config.model.queries)
        if config.data.assignments:
            self.assignments.read(config.data.assignments, whole=not config.stages.dynamic)
        return Splits(self.dataset(train, config.data.min_epoch_samples), self.dataset(val), notes)

    def test_set(self, path: Path | None) -> CloudDataset:
        return self.dataset(self.labelled(path) if path else self.split()[1])

    def build_model(self) -> nn.Module:
        return GraspTransformer(self.config.model, self.limits.shape[1])

    def stage_at(self, step: int, total_steps: int | None) -> str:
        """Never one before the present: a run that is lengthened spends its new steps in the stage it has reached."""
        lengths = {name: length for name, length in self.config.stages if length}
        reached = sum(lengths.values()) * (step + 0.5) / (total_steps or np.inf)
        names, due = list(lengths), int(np.searchsorted(np.cumsum(list(lengths.values()))[:-1], reached, "right"))
        return names[max(due, names.index(self.stage) if self.stage else 0)]

    def passes(self, batch: CloudBatch, progress: Progress | None) -> Sequence[CloudBatch]:
        if progress is None:
            return [batch]
        self._progress, stage = progress, self.stage_at(progress.step, progress.total_steps)
        # A timed run's length is estimated anew after each step, so the end of a stage may not have been foreseen.
        if self.config.train.max_minutes and self.stage == "dynamic" != stage:
            self._share_assignments()
        self._enter(stage)
        return [batch._replace(stage=self.stage)]

    def _enter(self, stage: str) -> None:
        names = [name for name, length in self.config.stages if length]
        self.stage, self.stages_left = stage, len(names) - 1 - names.index(stage) if stage in names else 0

    def terms(self, batch: CloudBatch) -> list[str]:
        """Penetration is kept for the last stage: while matches may change, it drives all queries to one safe grasp."""
        weights = self.config.train.loss_weights
        late = batch.stage in ("penetration", "validation")
        return [
            name for name, weight in weights.items() if weight and (late or name not in ("penetration", "distance"))
        ]

    def counts(self, batch: CloudBatch) -> Mapping[str, int]:
        return dict.fromkeys(
            self.terms(batch), sum(min(len(thing.poses), self.config.model.queries) for thing in batch.things)
        )

    def forward(self, model: nn.Module, batch: CloudBatch) -> Grasps:
        return model(batch.clouds, batch.neighbours)

    def losses(self, outputs: Grasps, batch: CloudBatch) -> Mapping[str, Tensor]:
        matches, terms = self._matches(Grasps(*(part[-1].detach() for part in outputs)), batch), self.terms(batch)
        things, queries = (matches >= 0).nonzero().T
        layers = slice(None) if batch.stage != "validation" else slice(-1, None)
        predicted, true = outputs.at((layers, things, queries)), batch.true.at((things, matches[things, queries]))
        losses = grasp_losses(predicted, true, batch.clouds[things], self.hand, self.config.model.reach, terms)
        return {name: losses[name] for name in terms}

    def _matches(self, last: Grasps, batch: CloudBatch) -> Tensor:
        """The last layer's, for all layers. Validation always matches afresh."""
        stored = self.assignments if batch.stage != "validation" else None
        if stored and batch.stage != "dynamic" and (frozen := stored.frozen(batch.numbers)) is not None:
            return frozen.to(self.device)
        matches = match_grasps(last, batch.true, batch.real, self.config.matcher, self.config.model.reach)
        if stored and batch.stage == "dynamic":
            if last.joints.isfinite().all():
                stored.record(batch.numbers, matches, self._progress.step)
            return matches
        return stored.over(matches, batch.numbers) if stored else matches

    def attach(self, trainer: Engine, evaluator: Engine) -> None:
        from ignite.engine import Events

        @trainer.on(Events.ITERATION_COMPLETED)
        def share_when_due() -> None:
            step, total_steps, _ = self._progress
            ends_epoch = (step + 1) % (trainer.state.epoch_length or 1) == 0
            if self.stage == "dynamic" and (ends_epoch or self.stage_at(step + 1, total_steps) != "dynamic"):
                self._share_assignments()

    def _share_assignments(self) -> None:
        assignments = self.assignments
        assert assignments is not None
        assignments.merge()
        path = self.config.run_folder / "assignments" / f"epoch_{self._progress.epoch + 1}.json"
        collectives.run_on_rank0(lambda: assignments.write(path))

    def predictions(self, outputs: Grasps, batch: CloudBatch) -> list[Grasped]:
        return [Grasped(thing, outputs.at((-1, number))) for number, thing in enumerate(batch.things)]

    def posed(self, grasped: Grasped) -> tuple[Tensor, Tensor]:
        """The hands' frames, and all the object's points."""
        thing = grasped.thing
        cloud = torch.from_numpy(thing.scale * thing.points - centre_of(thing)).float().to(self.device)
        return self.hand.pose(to_device(grasped.grasps, self.device)), cloud

    def penetrations(self, grasped: Grasped) -> Floats:
        frames, cloud = self.posed(grasped)
        return self.hand.depths(frames, cloud.expand(len(frames), -1, -1)).amax(1).cpu().numpy()

    def _q1(self, grasped: Grasped) -> list[float]:
        frames, cloud = self.posed(grasped)
        tree, links = KDTree(cloud.cpu().numpy()), self.hand.dense.links.cpu().numpy()
        values = np.array([q1(*contacts(surface, links, tree)) for surface in self.hand.dense(frames).cpu().numpy()])
        return [values.mean(), (values * (self.penetrations(grasped) < SHALLOW)).mean()]

    def _diversity(self, grasped: Grasped) -> list[float]:
        translations, _, shares = (part.cpu().numpy() for part in grasped.grasps)
        places = self.hand.centres(self.posed(grasped)[0]).cpu().numpy()
        return diversity(translations, shares * np.ptp(self.limits, axis=0), shares, places)

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        from unraster.metrics.pooled import Means

        def depths(grasped: Grasped) -> list[float]:
            found = self.penetrations(grasped)
            return [found.mean(), found.max()]

        return {
            "penetration": Means(depths, "penetration", "max_penetration"),
            "q1": Means(self._q1, "q1", "valid_q1"),
            "diversity": Means(self._diversity, "translation_variance", "joint_variance", "joint_entropy", "distinct"),
        }

    def score_settings(self) -> dict[str, Any]:
        return {"valid penetration": f"below {SHALLOW:g} m"}

    def result(self, grasped: Grasped) -> dict[str, Any]:
        """As in DGTR's raw_results.json: a row is the translation, the rotation as axis times angle, and the joints."""
        thing, (translations, rotations, shares) = (
            grasped.thing,
            (part.double().cpu().numpy() for part in grasped.grasps),
        )
        angles = self.limits[0] + shares * np.ptp(self.limits, axis=0)
        rows = np.hstack([translations + centre_of(thing), Rotation.from_matrix(rotations).as_rotvec(), angles])
        return {
            "obj_code": thing.code,
            "scale": thing.scale,
            "joint_names": self.joint_names,
            "predictions": rows.round(6).tolist(),
        }

    def save_validation(self, predictions: list[list[Grasped]], stem: Path) -> None:
        results, metrics = [], self.metrics(calibrate=False)
        chosen = [metrics[name] for name in self.config.train.metrics or metrics]
        for grasped in (each for batch in predictions for each in batch):
            scores = {name: value for metric in chosen for name, value in metric.of(grasped).items()}
            results.append(self.result(grasped) | scores)
        with atomic_write(stem.with_suffix(".json")) as partial:
            partial.write_text(json.dumps(results))

    def state_dict(self) -> dict[str, Any]:
        assert self.assignments is not None
        self.assignments.merge()
        matched = {"assignments": self.assignments.table, "assigned_at": self.assignments.steps}
        return matched | {"stage": self.stage, "joint_names": self.joint_names, "limits": self.limits.tolist()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.joint_names, self.limits = state["joint_names"], np.array(state["limits"], np.float32)
        self._enter(state["stage"])
        if self.assignments:
            self.assignments.table, self.assignments.steps = state["assignments"], state["assigned_at"]
