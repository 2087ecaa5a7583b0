"""Thinning a mask down to curves one pixel wide, with its components, loops and tips kept.

scikit-image's 3D thinning erases a straight tube of even width altogether, and sweeps the whole volume in every round.
This one looks only at the surface that is left.
"""

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Ints, Mask

_EMPTY, _INSIDE, _SURFACE = 0, 1, 2  # the states of a pixel
_UNKNOWN, _KEEP, _REMOVE = 0, 1, 2  # the entries of the lookup table

# A pixel's neighbourhood is held in the bits of a 3 x 3 x 3 cube, x fastest. An image is that cube's middle slice.
_CUBE = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
_CENTRE_BIT = 13
_MANHATTAN_DISTANCES = np.abs(_CUBE).sum(1)


def _to_bits(cells: Mask) -> int:
    return sum(1 << bit for bit in cells.nonzero()[0].tolist())


# For each axis: the shift that moves a bit one cell along it, the cells that can move up, and those that can move down.
_SHIFTS = [(3 ** (2 - axis), _to_bits(_CUBE[:, axis] < 1), _to_bits(_CUBE[:, axis] > -1)) for axis in range(3)]
_FACES = _to_bits(_MANHATTAN_DISTANCES == 1)
_FACES_AND_EDGES = _FACES | _to_bits(_MANHATTAN_DISTANCES == 2)


def neighbour_steps(shape: tuple[int, ...]) -> Ints:
    """Return the steps from a flat index to the 3 x 3 (x 3) pixels around it, itself included."""
    strides = np.cumprod((1, *shape[:0:-1]))[::-1]
    return np.array(list(itertools.product((-1, 0, 1), repeat=len(shape)))) @ strides


def outer_boundary(mask: Mask) -> Ints:
    """Return the sorted flat indices of the empty pixels that share a side with the mask."""
    dilated = np.zeros_like(mask)
    for axis in range(mask.ndim):
        source = np.moveaxis(mask, axis, 0)
        target = np.moveaxis(dilated, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return np.flatnonzero(np.greater(dilated, mask, out=dilated))


def thin_image(mask: Mask) -> Mask:
    """Return the skeleton of a mask (H, W) as a new mask."""
    padded = np.pad(np.ascontiguousarray(mask), 1)
    skeleton = np.zeros(padded.shape, bool)
    skeleton.flat[thin_in_place(padded, outer_boundary(padded))] = True
    return skeleton[1:-1, 1:-1]


def thin_in_place(mask: Mask, boundary: Ints) -> Ints:
    """Return the sorted flat indices of the skeleton of a 2D or 3D mask, which is overwritten with other values.

    The mask must be C-contiguous, with its outermost pixels empty. `boundary` is its `outer_boundary`.
    Each round takes one layer from each side in turn.
    """
    state = mask.view(np.uint8).ravel()
    strides = np.array(mask.strides)
    sides = np.stack([strides, -strides], 1).ravel()
    steps = neighbour_steps(mask.shape)
    steps = steps[steps != 0]
    table = _lookup_table(mask.ndim)

    def expose_neighbours(empty: Ints) -> list[Ints]:
        """Turn the inner pixels beside `empty` into surface, and return them."""
        exposed = []
        for side in sides:
            beside = (empty + side).clip(0, len(state) - 1)
            beside = beside[state[beside] == _INSIDE]
            state[beside] = _SURFACE
            exposed.append(beside)
        return exposed

    def remove_simple(pixels: Ints) -> Ints:
        """Remove those of `pixels` that the topology can do without, and return them."""
        # Pixels whose coordinates have the same parities do not touch, so they can all be decided at once.
        parities = (pixels[:, None] // strides % mask.shape % 2) @ 2 ** np.arange(mask.ndim)
        for parity in range(2**mask.ndim):
            subfield = pixels[parities == parity]
            codes = np.zeros(len(subfield), np.int64)
            packed = np.packbits(state[subfield[:, None] + steps], 1, "little")
            codes.view(np.uint8).reshape(-1, 8)[:, : packed.shape[1]] = packed
            new_codes = codes[table[codes] == _UNKNOWN]
            if len(new_codes):
                table[new_codes] = np.where(_is_removable(_to_cubes(new_codes, mask.ndim)), _REMOVE, _KEEP)
            state[subfield[table[codes] == _REMOVE]] = _EMPTY
        return pixels[state[pixels] == _EMPTY]

    surface = np.concatenate(expose_neighbours(boundary))
    changed = True
    while changed:
        changed = False
        for side in sides:
            # Only where another layer lies beneath, or a flat ribbon would be eaten from its end.
            removed = remove_simple(surface[(state[surface + side] == _EMPTY) & (state[surface - side] != _EMPTY)])
            surface = np.concatenate([surface[state[surface] != _EMPTY], *expose_neighbours(removed)])
            changed |= len(removed) > 0
    while len(remove_simple(surface)):  # slanting sheets, whose pixels touch only by their edges
        surface = surface[state[surface] != _EMPTY]
    return np.flatnonzero(state)


@functools.cache
def _lookup_table(axes: int) -> NDArray[np.uint8]:
    """Whether a pixel is removed, by the bits of its neighbours. Entries are filled in as they are first needed."""
    num_neighbours = 3**axes - 1
    return np.zeros(1 << num_neighbours, np.uint8)


def _to_cubes(codes: Ints, axes: int) -> Ints:
    """Open a gap for the centre among the neighbours' bits, and move an image's bits to the cube's middle slice."""
    half = 3**axes // 2
    before_centre = codes & ((1 << half) - 1)
    after_centre = (codes >> half) << (half + 1)
    return (after_centre | before_centre) << (_CENTRE_BIT - half)


def _is_removable(cubes: Ints) -> Mask:
    """Whether the centre is no tip, and simple: one piece of mask and one of background touch it.

    See Bertrand and Malandain (1994). `x & -x` is the lowest bit of x.
    """
    background = ~cubes & _FACES_AND_EDGES
    open_faces = background & _FACES
    one_piece = _flood_fill(cubes & -cubes, cubes, diagonally=True) == cubes
    one_background = (_flood_fill(open_faces & -open_faces, background, diagonally=False) & _FACES) == open_faces
    return (np.bitwise_count(cubes) > 1) & (open_faces > 0) & one_piece & one_background


def _flood_fill(seeds: Ints, region: Ints, *, diagonally: bool) -> Ints:
    while True:
        grown = seeds
        for shift, can_move_up, can_move_down in _SHIFTS:
            start = grown if diagonally else seeds
            grown = grown | ((start & can_move_up) << shift) | ((start & can_move_down) >> shift)
        grown = grown & region
        if np.array_equal(grown, seeds):
            return seeds
        seeds = grown
