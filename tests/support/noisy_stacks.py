"""A copy of a file of AFM stacks with the noise, drift and cut-outs of Graph-AFM."""

from pathlib import Path

import h5py
import numpy as np


def add_graph_afm_noise(stack: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a stack of (x, y, heights) as the loader of Graph-AFM (Oinonen et al., 2022) leaves it."""
    stack = (stack - stack.mean((0, 1))) / stack.std((0, 1))
    stack += np.ptp(stack) * abs(random.normal(0, 0.1)) * random.uniform(-0.5, 0.5, stack.shape)
    side, shift = len(stack), np.zeros(2, int)
    step, total = int(0.02 * side), int(0.04 * side)
    for number in reversed(range(stack.shape[2] - 1)):
        shift = np.clip(shift + random.integers(-step, step + 1, 2), -total, total)
        x, y = total - shift
        stack[..., number] = np.pad(stack[..., number], total, "symmetric")[x : x + side, y : y + side]
    for number in np.repeat(range(stack.shape[2]), 5):
        if random.random() < 0.2:
            area, aspect = side**2 * 10 ** random.uniform(-3, -2), 10 ** random.uniform(-1, 1)
            size = np.sqrt([area * aspect, area / aspect]).round().astype(int).clip(1)
            x, y = random.integers(0, side - size + 1)
            stack[x : x + size[0], y : y + size[1], number] = 0
    return stack


def write_noisy_copy(path: Path, out: Path, samples: int | None = None, *, spoil: bool = True) -> Path:
    """Copy the first `samples` of the file `path` to `out`, with noise unless `spoil` is off, and return `out`."""
    random = np.random.default_rng(0)
    with h5py.File(path) as source, h5py.File(out, "w") as copy:
        stacks = source["x"][:samples].astype(np.float32)
        copy["x"] = [[add_graph_afm_noise(tips[0], random)] for tips in stacks] if spoil else stacks
        copy["xyz"], copy["sw"] = source["xyz"][:samples], source["sw"][:samples]
    return out
