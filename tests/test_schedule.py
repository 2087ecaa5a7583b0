import pytest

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
