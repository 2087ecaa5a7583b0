import math

import pytest
import torch

from unraster.configs.schema import TrainConfig
from unraster.runtime.optim.schedule import Schedule


def rates(steps_per_epoch=10, **keys):
    schedule = Schedule(TrainConfig(base_lr=1.0, warmup_lr=0.1, **keys), steps_per_epoch)
    return [schedule.rate_factor(done) for done in range(schedule.total_steps)]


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


def timed_rates(step_seconds, **keys):
    """For each step of a run of one minute: the share of the time that is spent before it, and its rate."""
    schedule = Schedule(TrainConfig(base_lr=1.0, max_minutes=1, **keys), steps_per_epoch=10)
    step, history = 0, []
    while not schedule.finished(step):
        history.append((schedule.seconds / 60, schedule.rate_factor(step)))
        step += 1
        schedule.record_time(step, schedule.seconds + step_seconds(schedule.seconds))
    return history


@pytest.mark.parametrize(
    "step_seconds",
    [lambda _: 0.1, lambda now: 2 if now < 12 else 0.05, lambda now: 0.01 if now < 30 else 1],
    ids=["even", "busy at first", "busy later"],
)
@pytest.mark.parametrize("schedule", ["polynomial", "cosine"])
def test_a_timed_schedule_follows_the_clock_to_zero_whatever_the_pace(step_seconds, schedule):
    history = timed_rates(step_seconds, schedule=schedule, warmup_epochs=0)
    assert (history[-1][0] > 0.98, history[-1][1]) == (True, 0)
    for spent, rate in history[3:-3]:
        wanted = (1 - spent) ** 0.9 if schedule == "polynomial" else (1 + math.cos(math.pi * spent)) / 2
        assert rate == pytest.approx(wanted, abs=0.06)


def test_a_timed_run_whose_steps_are_slow_still_gets_past_its_warm_up():
    assert max(rate for _, rate in timed_rates(lambda _: 3, warmup_epochs=5)) > 0.9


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


@pytest.mark.parametrize("seconds_a_step", [10, 4])
def test_a_timed_run_of_few_epochs_does_not_spend_one_on_warming_up(seconds_a_step):
    assert min(rate for _, rate in timed_rates(lambda _: seconds_a_step, schedule_by="epoch")[1:6]) == 1
