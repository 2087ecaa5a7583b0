import pytest
import torch

from unraster.configs.schema import TrainConfig
from unraster.runtime.schedule import Plan


def rates(steps_per_epoch=10, **keys):
    plan = Plan(TrainConfig(base_lr=1.0, warmup_lr=0.1, **keys), steps_per_epoch)
    return [plan.rate_factor(done) for done in range(plan.total_steps)]


def test_the_corners_of_the_schedule():
    values = rates(max_steps=111, warmup_epochs=1)
    assert values[0] == pytest.approx(0.1)
    assert values[5] == pytest.approx(0.55)
    assert values[10] == 1 == max(values)
    assert values[60] == pytest.approx(0.5**0.9)
    assert values[-2] == pytest.approx(0.01**0.9)
    assert values[-1] == 0


def test_epochs_count_the_warm_up_too():
    values = rates(epochs=4, warmup_epochs=2)
    assert (len(values), values.index(1), values[-1]) == (40, 20, 0)


def test_a_warm_up_longer_than_the_run_shrinks_to_fit():
    values = rates(max_steps=50, warmup_epochs=100)
    assert (values.index(1), values[-1]) == (5, 0)


def test_a_run_of_one_step_learns():
    assert rates(max_steps=1) == [1]


def test_a_timed_run_holds_its_rate_until_it_is_measured_and_keeps_that_on_resume():
    plan = Plan(TrainConfig(max_minutes=6), steps_per_epoch=10)
    assert (plan.rate_factor(10**6), plan.finished(10**6)) == (1, False)
    plan.resume(total_steps=500, max_minutes=3)
    assert plan.total_steps == 1000


def test_cosine_by_epoch_matches_torchs_and_is_not_an_epoch_late():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1.0)
    scheduler, theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8, 0.2), []
    for _ in range(5):
        theirs += scheduler.get_last_lr() * 10
        optimizer.step()
        scheduler.step()
    keys = {"schedule": "cosine", "schedule_by": "epoch", "warmup_epochs": 0, "min_lr": 0.2}
    assert rates(epochs=5, decay_epochs=8, **keys) == pytest.approx(theirs)
    assert rates(epochs=8, **keys)[:50] == pytest.approx(theirs)


def test_cosine_follows_its_warm_up():
    values = rates(max_steps=111, schedule="cosine")
    assert [values[step] for step in (0, 10, 60, 110)] == pytest.approx([0.1, 1, 0.5, 0])


def test_steps_fall_at_the_listed_epochs():
    assert rates(1, epochs=5, schedule="step", decay_epochs=[1, 4], decay_factor=0.5, warmup_epochs=0) == [
        1,
        0.5,
        0.5,
        0.5,
        0.25,
    ]


def test_one_cycle_is_a_triangle_and_then_anneals():
    values = rates(max_steps=1001, schedule="one_cycle")
    assert [values[step] for step in (0, 225, 450, 675, 900, 950, 1000)] == pytest.approx(
        [0.1, 0.55, 1, 0.55, 0.1, 0.05, 0], abs=1e-3
    )
