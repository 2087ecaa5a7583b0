"""Seeds that are a function of the place in a run, so that no generator's state ever has to be saved."""

import enum
import random

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from unraster.runtime.monai_seeding import seed_monai

_FLOAT32_BITS = 24  # of the significand


class Stream(enum.IntEnum):
    """What a seed is derived for, so that these uses are independent. Stored runs rely on the values."""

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
    """Return (B, count) uniform numbers in [0, 1) for `seeds` (B,). Each row is a function of its seed alone."""
    top_bits = derive_seeds(seeds[:, None], np.arange(count)) >> np.uint64(64 - _FLOAT32_BITS)
    return top_bits.astype(np.float32) / np.float32(2**_FLOAT32_BITS)


def seed_host(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch's CPU, and MONAI's transforms."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    seed_monai(seed)


def seed_all(device: torch.device, *keys: int) -> None:
    """Seed the global generators, and that of `device`, with a hash of `keys`: the run's seed, a `Stream`, a step."""
    seed = int(derive_seeds(*keys)[0])
    seed_host(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
