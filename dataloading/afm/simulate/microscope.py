"""Constant-height frequency-shift images of a sample, by the probe-particle model. Lengths are in angstrom."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from unraster.dataloading.afm.simulate.kernels import TILE_SHAPE, Floats32, relax_probe
from unraster.dataloading.afm.simulate.sites import NEWTONS_PER_METRE, Tip

FORCE_STEP = 0.2  # between the apex heights at which the probe is relaxed; forces in between are interpolated
_RESONANCE, _SENSOR_STIFFNESS = 30300.0, 1800.0  # Hz and N/m, of a qPlus sensor
_HALO_DECAY = 4  # the power of the height by which the apex's attraction falls
_TILE_PIXELS = math.prod(TILE_SHAPE)

# The frequency shift is the force gradient's mean under a semicircle (Giessibl, Appl. Phys. Lett. 78, 123, 2001). It is
# discretised as ppafm's AFMulator does with steps of 0.1 A, so that an amplitude means the same in both programs.
_SAMPLING_STEP = 0.1
_PHASES = np.linspace(-0.5, 0.5, 10)
_PHASE_WEIGHTS = np.diff(np.sqrt(1 - np.linspace(-0.95, 0.95, 9) ** 2), prepend=0, append=0)
_PHASE_WEIGHTS *= -NEWTONS_PER_METRE * _RESONANCE / (2 * _SENSOR_STIFFNESS) / (_PHASE_WEIGHTS @ _PHASES)


@dataclass(frozen=True, eq=False)
class Approach:
    """The forces on a tip that was lowered onto a sample. Images at any heights within its range follow from them."""

    shape: tuple[int, int]  # pixels along x and y
    xs: Floats32  # the coordinates and results are in tiles, as `relax_probe` has them
    ys: Floats32
    heights: NDArray[np.float64]
    forces: Floats32
    halo: Floats32
    positions: Floats32

    def images(self, heights: NDArray[np.float64], tip: Tip) -> Floats32:
        """Return the frequency shifts (heights, x, y) in Hz, with the apex oscillating about each of the `heights`.

        The heights count from z = 0, where the sample's top should be for the halo to have its stated strength.
        """
        shifts = self.shift_weights(heights, tip.amplitude) @ self.forces
        if tip.halo:
            shifts += halo_weights(heights, tip)[:, None] * self.halo[:, :, None]
        return self.join_tiles(shifts)

    def shift_weights(self, heights: NDArray[np.float64], amplitude: float, derivative: int = 0) -> Floats32:
        """Return the matrix that turns forces at the relaxed heights into frequency shifts at `heights`.

        With `derivative` 1, it turns the probe's energies into them.
        """
        levels = (self.heights[0] - heights[:, None] - _PHASES * (amplitude - _SAMPLING_STEP)) / FORCE_STEP
        interpolation = _spline_basis(len(self.heights))(levels, derivative) / FORCE_STEP**derivative
        return (_PHASE_WEIGHTS / amplitude @ interpolation).astype(np.float32)

    def join_tiles(self, tiles: Floats32) -> Floats32:
        """Turn values of (I, J, ..., 32) into images of (..., x, y)."""
        rows, columns, *others, _ = tiles.shape
        images = tiles.reshape(rows, columns, -1, *TILE_SHAPE).transpose(2, 0, 3, 1, 4)
        return images.reshape(*others, self.xs.size, self.ys.size)[..., : self.shape[0], : self.shape[1]]


def lower_tip(
    sites: NDArray[np.float64],
    tip: Tip,
    shape: tuple[int, int],
    pixel_size: float,
    heights: NDArray[np.float64],
    *,
    threads: int = 1,
    keep_positions: bool = False,
) -> Approach:
    """Relax the probe above (S, 6) `sites`, over the range that images at the apex `heights` need.

    The first pixel is at x = y = 0. `keep_positions` records where the probe went, from which derivatives follow.
    """
    reach = (tip.amplitude - _SAMPLING_STEP) / 2
    # Counted from the nearest height, where forces change the most. A spline needs four points to be cubic.
    levels = max(math.ceil((np.ptp(heights) + 2 * reach) / FORCE_STEP - 1e-6) + 1, 4)
    apex_heights = heights.min() - reach + FORCE_STEP * np.arange(levels)[::-1]
    xs, ys = (
        (pixel_size * np.arange(math.ceil(side / tile) * tile)).astype(np.float32).reshape(-1, tile)
        for side, tile in zip(shape, TILE_SHAPE, strict=True)
    )
    tiles = (len(xs), len(ys))
    forces = np.empty((*tiles, levels, _TILE_PIXELS), np.float32)
    halo = np.empty((*tiles, _TILE_PIXELS), np.float32)
    positions = np.empty((*tiles, levels, 3 * _TILE_PIXELS * keep_positions), np.float32)
    sites32, heights32, probe = sites.astype(np.float32), apex_heights.astype(np.float32), tip.for_kernel()

    def relax(rows: slice) -> None:
        relax_probe(sites32, xs[rows], ys, heights32, probe, forces[rows], halo[rows], positions[rows])

    if threads == 1:
        relax(slice(None))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(relax, (slice(row, row + 1) for row in range(len(xs)))))
    return Approach(shape, xs, ys, apex_heights, forces, halo, positions)


def halo_weights(heights: NDArray[np.float64], tip: Tip) -> Floats32:
    """Return, for each apex height, the factor that turns an approach's `halo` into a frequency shift in Hz."""
    return (-tip.halo / tip.carbon_dispersion * (tip.usual_height / heights) ** _HALO_DECAY).astype(np.float32)


@functools.cache
def _spline_basis(points: int) -> CubicSpline:
    return CubicSpline(np.arange(points), np.eye(points))
