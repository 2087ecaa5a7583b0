"""The checkpoint file, and its folder under a crash at every point of a save."""

import random
import sys

import numpy as np
import pytest
import torch

from unraster.configs.schema import TrainConfig
from unraster.errors import RunError
from unraster.runtime import files
from unraster.runtime.run import checkpoint_folder
from unraster.runtime.run.checkpoint_folder import CheckpointFolder
from unraster.runtime.run.checkpoints import DamagedCheckpointError, load_checkpoint, write_checkpoint
from unraster.runtime.run.monitor import MonitorHistory


def state(step, scores):
    net = {"weight": torch.full((3,), float(step))}
    return {"config": {}, "net": net, "step": step, "scores": scores.by_step, "best": scores.best()}


def test_any_changed_byte_and_any_cut_is_noticed(tmp_path):
    path, generator = tmp_path / "a.pt", random.Random(0)
    write_checkpoint(state(3, MonitorHistory("max:score")), path)
    data = path.read_bytes()
    assert load_checkpoint(path)["step"] == torch.load(path, weights_only=True)["step"] == 3
    for place in range(len(data)):
        changed = data[:place] + bytes([data[place] ^ generator.randrange(1, 256)]) + data[place + 1 :]
        for damaged in (changed, data[:place]):
            path.write_bytes(damaged)
            with pytest.raises(DamagedCheckpointError):
                load_checkpoint(path)


def test_a_checkpoint_that_its_owner_saved_again_opens(tmp_path):
    write_checkpoint(state(3, MonitorHistory("max:score")), tmp_path / "a.pt")
    torch.save(torch.load(tmp_path / "a.pt") | {"step": 4}, tmp_path / "a.pt")
    assert load_checkpoint(tmp_path / "a.pt")["step"] == 4


def test_state_that_could_not_be_loaded_again_is_refused_when_it_is_saved(tmp_path):
    with pytest.raises(RunError, match="numpy"):
        write_checkpoint(state(3, MonitorHistory("max:score")) | {"task": {"mean": np.float64(1)}}, tmp_path / "a.pt")


VALUES = [0.2, 0.9, 0.1, 0.95, float("nan"), 0.3]


def save_the_rest(path):
    """Goes on from what `path` holds, and gives the step that it found there."""
    folder = CheckpointFolder(path, TrainConfig(epochs=1, keep_best=2), lambda: None)
    scores = MonitorHistory("max:score")
    start = 0
    if newest := folder.load_newest():
        start, scores.by_step = newest.contents["step"], newest.contents["scores"]
        folder.repair(scores.ranked())
    for step in range(start + 1, len(VALUES) + 1):
        scores.add(step, {"score": VALUES[step - 1]})
        folder.save(state(step, scores), scores.ranked())
    return start


def steps(path):
    return {file.name: load_checkpoint(file)["step"] for file in path.glob("*.pt")}


def test_a_crash_between_any_two_lines_of_a_save_loses_nothing(tmp_path):
    whole, moments = tmp_path / "whole", []
    whole.mkdir()

    def note_folder(frame, *_):
        if frame.f_code.co_filename in (checkpoint_folder.__file__, files.__file__):
            if (now := {file.name: file.read_bytes() for file in whole.iterdir()}) not in moments:
                moments.append(now)
            return note_folder
        return None

    before = sys.gettrace()
    sys.settrace(note_folder)
    try:
        save_the_rest(whole)
    finally:
        sys.settrace(before)
    expected = {"last.pt": 6, "best.pt": 4, "step_0000005.pt": 5, "step_0000004.pt": 4, "step_0000002.pt": 2}
    assert steps(whole) == expected
    assert len(moments) > 4 * len(VALUES)

    resumed_from = []
    for number, moment in enumerate(moments):
        (crashed := tmp_path / str(number)).mkdir()
        for name, data in moment.items():
            (crashed / name).write_bytes(data)
        resumed_from.append(save_the_rest(crashed))
        assert steps(crashed).items() >= expected.items()
    assert resumed_from == sorted(resumed_from)
