"""What the one trainer promises, for each task that is registered."""

import json

import pytest
from launching import equal
from running import ROOT, checkpoint, logged, on_ranks, run_folder
from small_tasks import CASES, flags
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

WATCHED = ROOT / "tests/support/watched.py"
# Step 5 is in the middle of an epoch, and of the grasps' first stage.
STEPS = {"train.max_steps": 10, "train.checkpoint_every": 5, "train.keep_last": 9, "train.val_steps": 4}


def seen(save_path):
    """For each step, a number for each of its inputs, from all ranks."""
    steps = {}
    for path in sorted(save_path.glob("seen_by_*.jsonl")):
        for step, inputs in map(json.loads, path.read_text().splitlines()):
            steps[step] = steps.get(step, []) + inputs
    return steps


def assert_same_end(one, other):
    first, second = checkpoint(one), checkpoint(other)
    assert [key for key in first if key != "config" and not equal(first[key], second[key])] == []
    assert logged(other) == [line for line in logged(one) if line["step"] > 5]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "more"), CASES)
def test_a_task_resumes_exactly_and_runs_on_two_ranks_as_on_one(cli, small_data, tmp_path, task, more):
    own = f"{WATCHED}:{task}"

    def train(name, **settings):
        (tmp_path / name).mkdir()
        return ["train", *flags(task, small_data(task), tmp_path / name, STEPS, more, {"task": own}, **settings)]

    cli(*train("one", log__images=2))
    cli(*train("resumed"), "--resume", run_folder(tmp_path / "one") / "checkpoints/step_0000005.pt")
    assert_same_end(tmp_path / "one", tmp_path / "resumed")
    assert EventAccumulator(str(run_folder(tmp_path / "one"))).Reload().Images("val/samples")[-1].step == 10

    on_ranks(2, *train("two"))
    one, two = seen(tmp_path / "one"), seen(tmp_path / "two")
    assert sorted(one) == sorted(two) == list(range(10))
    for step, inputs in one.items():
        assert two[step] == pytest.approx(inputs, rel=1e-5)

    # Two ranks have validated this checkpoint; one scores it again, and so do two.
    evaluate = ["evaluate", run_folder(tmp_path / "two") / "checkpoints/last.pt", "--task", own, "--device", "cpu"]
    alone = json.loads(cli(*evaluate, "--json").out)
    together = {key.removeprefix("val_"): value for key, value in logged(tmp_path / "two", "val_loss")[-1].items()}
    shared = alone.keys() & together.keys()
    if all(name.startswith("loss") for name in shared):  # validation only estimates this task's scores
        on_ranks(2, *evaluate, "--out", tmp_path / "report")
        together |= json.loads((tmp_path / "report/scores.json").read_text())
        shared = alone.keys() & together.keys()
    assert any(not name.startswith("loss") for name in shared)
    assert {name: alone[name] for name in shared} == pytest.approx({name: together[name] for name in shared}, rel=1e-5)


@pytest.mark.slow
def test_assignments_that_two_ranks_have_made_survive_a_resume(small_data, tmp_path):
    for name, resume in (("whole", "auto"), ("resumed", tmp_path / "whole/runs/grasps_0/checkpoints/step_0000005.pt")):
        settings = flags("grasps", small_data("grasps"), tmp_path / name, STEPS)
        on_ranks(2, "train", *settings, "--resume", resume)
    assert_same_end(tmp_path / "whole", tmp_path / "resumed")
