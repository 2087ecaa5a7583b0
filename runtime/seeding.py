"""Randomness as a function of where in the run we are, so that no generator state is ever saved."""

import enum
import random

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from unraster.runtime.monai_seeding import seed_monai


class Stream(enum.IntEnum):
    """Keeps the uses of one seed apart. The values are part of what a stored run means."""

    WEIGHTS = 0
    SPLIT = 1
    ORDER = 2
    SAMPLE = 3
    STEP = 4
    VALIDATION = 5


def derive_seeds(*keys: ArrayLike) -> NDArray[np.uint64]:
    """Hash non-negative integers, or arrays of them that broadcast, into seeds of at least one dimension.

    Each key passes through the SplitMix64 finaliser (Steele et al., 2014), so neighbouring keys are unrelated.
    """
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = state + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def uniform_from_seeds(seeds: NDArray[np.uint64], count: int) -> NDArray[np.float32]:
    """(B, count) numbers in [0, 1), each row a function of its seed alone."""
    return (derive_seeds(seeds[:, None], np.arange(count)) >> np.uint64(40)).astype(np.float32) / np.float32(2**24)


def seed_host(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch's CPU, and MONAI's transforms."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    seed_monai(seed)


def seed_all(device: torch.device, *keys: int) -> None:
    seed = int(derive_seeds(*keys)[0])
    seed_host(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
