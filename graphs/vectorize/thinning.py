"""Peeling a mask down to curves one pixel wide, with its parts, loops and tips kept.

scikit-image's 3D thinning erases a straight tube of even width altogether, and sweeps the whole volume in every round.
This one looks only at the surface that is left.
"""

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Ints, Mask

# A pixel's surroundings are the bits of a 3 x 3 x 3 cube, x fastest. An image is that cube's middle slice.
_CUBE = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
_STEPS_AWAY = np.abs(_CUBE).sum(1)
_UNKNOWN, _STAYS, _GOES = 0, 1, 2
_INSIDE, _SURFACE = 1, 2


def _bits(chosen: Mask) -> int:
    return sum(1 << bit for bit in chosen.nonzero()[0].tolist())


_SHIFTS = [(3 ** (2 - axis), _bits(_CUBE[:, axis] < 1), _bits(_CUBE[:, axis] > -1)) for axis in range(3)]
_FACES, _FACES_AND_EDGES = _bits(_STEPS_AWAY == 1), _bits((_STEPS_AWAY == 1) | (_STEPS_AWAY == 2))


def neighbour_steps(shape: tuple[int, ...]) -> Ints:
    """From a flat index to those of the 3 x 3 (x 3) pixels around it, itself included."""
    return np.array(list(itertools.product((-1, 0, 1), repeat=len(shape)))) @ np.cumprod((1, *shape[:0:-1]))[::-1]


@functools.cache
def _verdicts(axes: int) -> NDArray[np.uint8]:
    """By a pixel's surroundings; filled in as they are met."""
    return np.zeros(1 << 3**axes - 1, np.uint8)


def thinned(solid: Mask, shore: Ints) -> Ints:
    """The sorted flat indices that are left of `solid`, which is used up. Its outermost pixels must be empty.

    `shore` holds the empty pixels that share a side with it. Each round takes one layer from each side in turn.
    """
    state, strides = solid.view(np.uint8).ravel(), np.array(solid.strides)
    sides = np.stack([strides, -strides], 1).ravel()
    steps = neighbour_steps(solid.shape)
    steps = steps[steps != 0]
    verdicts = _verdicts(solid.ndim)

    def exposed(empty: Ints) -> list[Ints]:
        found = []
        for side in sides:
            beside = (empty + side).clip(0, len(state) - 1)
            found.append(beside := beside[state[beside] == _INSIDE])
            state[beside] = _SURFACE
        return found

    def remove(cells: Ints) -> Ints:
        """Pixels whose coordinates have the same parities do not touch, so they can all be judged at once."""
        parities = (cells[:, None] // strides % solid.shape % 2) @ 2 ** np.arange(solid.ndim)
        for parity in range(2**solid.ndim):
            apart = cells[parities == parity]
            codes = np.zeros(len(apart), np.int64)
            packed = np.packbits(state[apart[:, None] + steps], 1, "little")
            codes.view(np.uint8).reshape(-1, 8)[:, : packed.shape[1]] = packed
            if len(new := codes[verdicts[codes] == _UNKNOWN]):
                verdicts[new] = np.where(_removable(_as_cube(new, solid.ndim)), _GOES, _STAYS)
            state[apart[verdicts[codes] == _GOES]] = 0
        return cells[state[cells] == 0]

    surface, count = np.concatenate(exposed(shore)), 1
    while count:
        count = 0
        for side in sides:
            # Only where another layer lies beneath, or a flat ribbon would be eaten from its end.
            gone = remove(surface[(state[surface + side] == 0) & (state[surface - side] > 0)])
            surface = np.concatenate([surface[state[surface] > 0], *exposed(gone)])
            count += len(gone)
    while len(remove(surface)):  # slanting sheets, whose pixels touch only by their edges
        surface = surface[state[surface] > 0]
    return np.flatnonzero(state)


def thin_image(mask: Mask) -> Mask:
    """`thinned` for a flat mask, which is left as it is."""
    solid = np.pad(mask, 1)
    beside = np.roll(solid, 1, 0) | np.roll(solid, -1, 0) | np.roll(solid, 1, 1) | np.roll(solid, -1, 1)
    lines = np.zeros(solid.shape, bool)
    lines.flat[thinned(solid, np.flatnonzero(beside & ~solid))] = True
    return lines[1:-1, 1:-1]


def _as_cube(codes: Ints, axes: int) -> NDArray[np.int64]:
    """Open a gap for the centre's bit, and move an image's bits to the middle slice."""
    half = 3**axes // 2
    return ((codes >> half << half + 1) | (codes & (1 << half) - 1)) << 13 - half


def _removable(cubes: Ints) -> Mask:
    """No tip, and simple: one piece of mask and one of background touch it (Bertrand and Malandain, 1994)."""
    gaps = ~cubes & _FACES_AND_EDGES
    open_faces = gaps & _FACES
    one_piece = _flood(cubes & -cubes, cubes, corners=True) == cubes
    one_gap = _flood(open_faces & -open_faces, gaps, corners=False) & _FACES == open_faces
    return (np.bitwise_count(cubes) > 1) & (open_faces > 0) & one_piece & one_gap


def _flood(seeds: Ints, within: Ints, *, corners: bool) -> Ints:
    while True:
        grown = seeds
        for shift, below_top, above_bottom in _SHIFTS:
            start = grown if corners else seeds
            grown = grown | (start & below_top) << shift | (start & above_bottom) >> shift
        if np.array_equal(grown := grown & within, seeds):
            return seeds
        seeds = grown
