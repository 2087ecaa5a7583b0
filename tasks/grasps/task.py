"""Predicting a set of different grasps from an object's point cloud, trained in three stages."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial.transform import Rotation
from torch import nn

from unraster.array_types import Floats
from unraster.configs.grasps import GraspConfig
from unraster.dataloading.grasps.dataset import GraspBatch, GraspDataset, collate
from unraster.dataloading.grasps.hand import Grasps, Hand
from unraster.dataloading.grasps.hand_files import read_hand
from unraster.dataloading.grasps.objects import GraspObject, read_objects
from unraster.dataloading.split_policy import Groups, Split, split_data
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, format_list
from unraster.losses.grasps.assignments import Assignments
from unraster.losses.grasps.loss import GraspSpec
from unraster.metrics.grasps import MAX_VALID_PENETRATION, GraspPrediction, build_grasp_metrics
from unraster.runtime.distributed import collectives
from unraster.runtime.files import write_bytes
from unraster.tasks.base import Progress
from unraster.tasks.model_task import ModelTask
from unraster.tasks.registries import TASKS

if TYPE_CHECKING:
    from ignite.engine import Engine
    from ignite.metrics import Metric

# Data beyond these is taken to be in another unit, or of another hand.
_MAX_ANGLE_OFFSET = 0.7  # from the middle of a joint's range, as a share of that range
_MAX_SHARE_BEYOND_LIMITS = 0.25
_MAX_SHARE_BEYOND_REACH = 0.1


@TASKS.register("grasps")
class GraspTask(ModelTask[GraspConfig, GraspBatch]):
    """Trains a `GraspModel`: first with dynamic matching, then with frozen matches, then against penetration too."""

    schema = GraspConfig
    collate = staticmethod(collate)

    # These two come from the hand's file or from a checkpoint, so that prediction need not read the hand.
    joint_names: Sequence[str] = ()
    joint_limits: Floats  # (2, J)
    assignments: Assignments | None = None  # only in training
    _progress = Progress(0, None, 0)

    @cached_property
    def hand(self) -> Hand:
        """The robot hand. It must have the joints that a restored model was trained with."""
        hand = read_hand(self.config.hand, self.device)
        limits = hand.joint_limits()
        if self.joint_names and (self.joint_names != hand.joint_names or not np.allclose(self.joint_limits, limits)):
            raise InputError(
                f"{self.config.hand.file} has other joints than this model's hand. Give that as hand.file."
            )
        self.joint_names, self.joint_limits = hand.joint_names, limits
        return hand

    def datasets(self) -> Splits:
        config = self.config
        split = self._split_objects()
        notes = [f"Validation is on {format_list(sorted({obj.code for obj in split.val}), 3)}."]
        self._check_reach(split.train, notes)
        self.assignments = Assignments(split.train, config.model.queries)
        if config.data.assignments:
            self.assignments.read(config.data.assignments)
        train = self.build_dataset(split.train, config.data.min_epoch_samples)
        return Splits(train, self.build_dataset(split.val), notes)

    def test_set(self, path: Path | None) -> GraspDataset:
        return self.build_dataset(self._read_labelled(path) if path else self._split_objects().val)

    def build_dataset(self, objects: Sequence[GraspObject], min_samples: int = 1) -> GraspDataset:
        """Return `objects` in the form that the model takes, repeated until there are `min_samples`."""
        config = self.config
        return GraspDataset(objects, config.data.points, config.model.point_groups(), self.joint_limits, min_samples)

    def _split_objects(self) -> Split[GraspObject]:
        data = self.config.data
        objects = self._read_labelled(data.data_path)
        return split_data(
            data,
            objects,
            read_validation=lambda path: self._read_labelled(path)[: data.max_val_samples],
            find_groups=lambda: Groups([obj.code for obj in objects], [hash(obj.points.tobytes()) for obj in objects]),
            val_groups_key="val_objects",
        )

    def _read_labelled(self, path: Path) -> list[GraspObject]:
        objects = read_objects(path, self.config.data, self.hand.joint_names, labelled=True)
        low, high = self.joint_limits
        angles = np.concatenate([obj.joint_angles for obj in objects])
        shares_beyond = (np.abs(angles - (low + high) / 2) > _MAX_ANGLE_OFFSET * (high - low)).mean(0)
        if names := np.array(self.joint_names)[shares_beyond > _MAX_SHARE_BEYOND_LIMITS].tolist():
            raise InputError(
                f"{path}: the angles of {format_list(names, 3)} lie far beyond the hand's limits. Give them in "
                "radians, in the order of the hand's joints, and their own hand as hand.file."
            )
        return objects

    def _check_reach(self, objects: Sequence[GraspObject], notes: list[str]) -> None:
        distances = np.concatenate([np.abs(obj.translations - obj.centre).max(1) for obj in objects])
        share = (distances > self.config.model.reach).mean()
        note = f"{share:.1%} of the grasps lie beyond model.reach, up to {distances.max():.3g} m from their object."
        if share > _MAX_SHARE_BEYOND_REACH:
            raise InputError(f"{self.config.data.data_path}: {note} Raise it, or give the grasps in metres.")
        if share:
            notes.append(note)

    def model_spec(self) -> GraspSpec:
        return GraspSpec(len(self.joint_names), lambda: self.hand, self.assignments)

    def passes(self, batch: GraspBatch, progress: Progress | None) -> Sequence[GraspBatch]:
        if progress is None:
            return [batch]
        self._progress = progress
        stage = self._stage_at(progress.step, progress.total_steps)
        # A timed run's length is estimated anew after each step, so the end of a stage may not have been foreseen.
        if self.config.train.max_minutes and self.stage == "dynamic" and stage != "dynamic":
            self._share_assignments()
        self._enter_stage(stage)
        return [batch._replace(stage=stage, step=progress.step)]

    def attach(self, trainer: Engine, evaluator: Engine) -> None:
        from ignite.engine import Events

        @trainer.on(Events.ITERATION_COMPLETED)
        def share_assignments_if_due() -> None:
            step, total_steps, _ = self._progress
            ends_epoch = (step + 1) % (trainer.state.epoch_length or 1) == 0
            if self.stage == "dynamic" and (ends_epoch or self._stage_at(step + 1, total_steps) != "dynamic"):
                self._share_assignments()

    def _stage_at(self, step: int, total_steps: int | None) -> str:
        """Return the stage of a step. A run that is lengthened never goes back to an earlier stage."""
        lengths = self.config.stages.lengths()
        names = list(lengths)
        position = sum(lengths.values()) * (step + 0.5) / (total_steps or np.inf)
        boundaries = np.cumsum(list(lengths.values()))[:-1]
        scheduled = int(np.searchsorted(boundaries, position, "right"))
        current = names.index(self.stage) if self.stage else 0
        return names[max(scheduled, current)]

    def _enter_stage(self, stage: str) -> None:
        names = list(self.config.stages.lengths())
        self.stage = stage
        self.stages_left = len(names) - 1 - names.index(stage) if stage in names else 0

    def _share_assignments(self) -> None:
        """Merge the matches of all ranks, and write them to the run's folder."""
        assignments = self.assignments
        assert assignments is not None
        assignments.merge()
        path = self.config.run_folder / "assignments" / f"epoch_{self._progress.epoch + 1}.json"
        collectives.run_on_rank0(lambda: assignments.write(path))

    def forward(self, model: nn.Module, batch: GraspBatch) -> Grasps:
        return model(batch.clouds, batch.neighbours)

    def predictions(self, outputs: Grasps, batch: GraspBatch) -> list[GraspPrediction]:
        return [GraspPrediction(obj, outputs.select((-1, index))) for index, obj in enumerate(batch.objects)]

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        return build_grasp_metrics(self.hand)

    def score_settings(self) -> dict[str, Any]:
        return {"valid penetration": f"below {MAX_VALID_PENETRATION:g} m"}

    def to_record(self, prediction: GraspPrediction) -> dict[str, Any]:
        """Return an entry of DGTR's raw_results.json. A row is the translation, the rotation vector and the joints."""
        obj = prediction.object
        translations, rotations, joints = (field.double().cpu().numpy() for field in prediction.grasps)
        low, high = self.joint_limits
        rotation_vectors = Rotation.from_matrix(rotations).as_rotvec()
        rows = np.hstack([translations + obj.centre, rotation_vectors, low + joints * (high - low)])
        return {
            "obj_code": obj.code,
            "scale": obj.scale,
            "joint_names": self.joint_names,
            "predictions": rows.round(6).tolist(),
        }

    def save_validation(self, predictions: list[list[GraspPrediction]], stem: Path) -> None:
        metrics = self.metrics(calibrate=False)
        records = []
        for prediction in chain.from_iterable(predictions):
            record = self.to_record(prediction)
            for name in self.config.train.metrics or metrics:
                record |= metrics[name].measure_sample(prediction)
            records.append(record)
        write_bytes(stem.with_suffix(".json"), json.dumps(records).encode())

    def state_dict(self) -> dict[str, Any]:
        assert self.assignments is not None
        self.assignments.merge()
        return {
            "assignments": self.assignments.matches,
            "assigned_at": self.assignments.steps,
            "stage": self.stage,
            "joint_names": self.joint_names,
            "limits": self.joint_limits.tolist(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.joint_names = state["joint_names"]
        self.joint_limits = np.array(state["limits"], np.float32)
        self._enter_stage(state["stage"])
        if self.assignments:
            self.assignments.matches = state["assignments"]
            self.assignments.steps = state["assigned_at"]
