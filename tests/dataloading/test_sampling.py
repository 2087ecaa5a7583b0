from itertools import islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unraster.dataloading.sampling import TrainingBatchSampler, validation_draws
from unraster.dataloading.split_policy import hold_out_groups
from unraster.runtime.seeding import derive_seeds, uniform_from_seeds


def global_batches(samples, steps, seed=0, first_step=0, ranks=1, parts=1):
    """Each step's (sample, seed) pairs, put together from all ranks."""
    streams = [TrainingBatchSampler(samples, 12, seed, first_step, parts, rank, ranks) for rank in range(ranks)]
    return [
        [pair for draws in step for draw in draws for pair in zip(draw.indices, draw.seeds, strict=True)]
        for step in islice(zip(*streams, strict=True), steps)
    ]


@given(st.integers(1, 70), st.integers(0, 15), st.sampled_from([1, 2, 3]), st.sampled_from([1, 2]))
def test_batches_depend_on_the_step_alone(samples, first_step, ranks, parts):
    resumed = global_batches(samples, 8, first_step=first_step, ranks=ranks, parts=parts)
    assert resumed == global_batches(samples, first_step + 8)[first_step:]


def test_an_epoch_shows_each_sample_once_and_the_next_differs():
    first, second = (dict(sum(global_batches(36, 3, first_step=step), [])) for step in (0, 3))  # noqa: RUF017
    assert sorted(first) == sorted(second) == list(range(36))
    assert list(first) != list(second)
    assert all(first[sample] != second[sample] for sample in first)


def test_the_next_seed_is_not_the_next_epoch():
    assert global_batches(12, 1, seed=1) != global_batches(12, 1, seed=0, first_step=1)


def test_a_set_smaller_than_a_batch_fills_it_with_other_augmentations():
    samples, seeds = zip(*global_batches(5, 1)[0], strict=True)
    assert (set(samples), len(set(seeds))) == (set(range(5)), 12)


@given(st.integers(1, 40), st.integers(1, 8), st.integers(1, 5))
def test_validation_deals_the_same_batches_to_any_number_of_ranks(samples, batch_size, ranks):
    dealt = [
        draw.indices.tolist() for rank in range(ranks) for (draw,) in validation_draws(samples, batch_size, rank, ranks)
    ]
    assert sorted(dealt) == [
        list(range(samples))[start : start + batch_size] for start in range(0, samples, batch_size)
    ]


@given(
    st.lists(st.integers(0, 12), min_size=2, max_size=60).filter(lambda groups: len(set(groups)) > 1), st.integers(0, 9)
)
def test_a_split_keeps_each_group_on_one_side(groups, seed):
    groups = np.array(groups)
    held_out = hold_out_groups(groups, 0.2, 100, seed)
    assert 0 < held_out.sum() < len(groups)
    assert not set(groups[held_out]) & set(groups[~held_out])


def test_a_split_is_a_fifth_up_to_its_cap_and_follows_the_seed():
    groups = np.arange(1000)
    assert hold_out_groups(groups, 0.2, 500, 0).sum() == 200
    assert hold_out_groups(groups, 0.2, 50, 0).sum() == 50
    assert (hold_out_groups(groups, 0.2, 50, 0) != hold_out_groups(groups, 0.2, 50, 1)).any()


def test_the_numbers_of_neighbouring_samples_are_uniform_and_unrelated():
    numbers = uniform_from_seeds(derive_seeds(0, np.arange(20000)), 3)
    assert np.abs(np.histogram(numbers, 10, (0, 1))[0] - 6000).max() < 300
    correlations = np.corrcoef(np.hstack([numbers[1:], numbers[:-1]]).T)
    assert np.abs(correlations - np.eye(6)).max() < 0.03
