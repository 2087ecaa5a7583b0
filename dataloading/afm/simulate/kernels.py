"""The inner loops of the probe-particle model (Hapala et al., Phys. Rev. B 90, 085421, 2014), compiled by numba.

Forces are summed straight from the sample's sites, and the probe is relaxed by Newton's method. Lengths are in
angstrom and energies in eV. The image is computed in tiles, and every innermost loop runs over the pixels of one tile,
so that it vectorises. For the same reason all numbers are float32, and a tile's variables are rows of one flat array:
the compiler can then see that they do not overlap.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

type Floats32 = NDArray[np.float32]

X, Y, Z, RADIUS, ENERGY, CHARGE = range(6)  # the columns of a site; the last three include the probe's own values
SITE_COLUMNS = 6
TILE_SHAPE = (4, 8)
CUTOFF = 10.0  # the sideways distance beyond which a site has no effect on a pixel

_PIXELS = TILE_SHAPE[0] * TILE_SHAPE[1]
_FADE_START = 7.0  # from here to the cutoff a site's effect fades out, so that tiles have no seams
_NEAR = 3.5  # the force of a site that is farther from a tile hardly changes while the probe relaxes
_DERIVATIVE_CUTOFF = 4.5
_MAX_ITERATIONS = 12
_MAX_STEP, _TOLERANCE = 0.3, 0.06  # of a Newton step
_FAR_TOLERANCE = 0.3  # the sum of steps after which the far sites' force is computed again
_SOFTENING = 1e-4  # added to squared distances, so that a probe on top of a site divides by no zero

# The rows of a tile's variables, as offsets. The probe's position counts from its pixel in x and y.
(
    _PIXEL_X, _PIXEL_Y, _PROBE_X, _PROBE_Y, _PROBE_Z, _LAST_X, _LAST_Y, _LAST_Z,
    _FX, _FY, _FZ, _HXX, _HXY, _HXZ, _HYY, _HYZ, _HZZ, _FAR_FX, _FAR_FY, _FAR_FZ, _ROWS_END,
) = range(0, 21 * _PIXELS, _PIXELS)  # fmt: skip


class Probe(NamedTuple):
    """The probe particle's springs and the kind of its charge, all as float32."""

    length: np.float32  # of its bond to the apex
    stiffness: np.float32  # sideways, in eV / A^2
    radial_stiffness: np.float32
    offset_x: np.float32  # of its resting place from the tip's axis. A pixel is at that place, not on the axis.
    offset_y: np.float32
    monopole: np.float32  # one of these two is 1, and the other 0
    quadrupole: np.float32
    halo_width: np.float32


def _compile[Function: Callable[..., Any]](function: Function) -> Function:
    options = {"fastmath": True, "error_model": "numpy", "nogil": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package nor the user's cache folder can be written to
        return numba.njit(**options)(function)


_inline = numba.njit(inline="always", fastmath=True, error_model="numpy")


@_compile
def relax_probe(
    sites: Floats32,
    xs: Floats32,
    ys: Floats32,
    heights: Floats32,
    probe: Probe,
    forces: Floats32,
    halo: Floats32,
    positions: Floats32,
) -> None:
    """Lower the tip onto (S, 6) `sites` through the apex `heights`, which fall in even steps.

    `xs` (I, 4) and `ys` (J, 8) are the rising coordinates of the tiles' pixels. The results are the vertical `forces`
    on the probe (I, J, heights, 32), and `halo` (I, J, 32), the sites' long-range attraction of the apex in arbitrary
    units. If `positions` is not empty, it gets the probe's: (I, J, heights, 3 * 32), with x and y from the pixel.
    """
    tile = np.zeros(_ROWS_END, f32)
    order = np.empty(len(sites), np.int64)
    for i in range(len(xs)):
        strip = sites[(sites[:, X] > xs[i, 0] - CUTOFF) & (sites[:, X] < xs[i, -1] + CUTOFF)]
        for j in range(len(ys)):
            near = _select_sites(strip, xs[i], ys[j], 0.0, _NEAR, order, 0)
            count = _select_sites(strip, xs[i], ys[j], _NEAR, CUTOFF, order, near)
            _place_pixels(tile, xs[i], ys[j])
            fades = _fade_sites(tile, strip, order[:count], probe.halo_width, halo[i, j])
            for level in range(len(heights)):
                _extrapolate(tile, probe, heights, level)
                moved = np.inf  # since the far sites were summed
                for _ in range(_MAX_ITERATIONS):
                    if moved > _FAR_TOLERANCE:
                        moved = 0.0
                        for index in range(_FAR_FX, _ROWS_END):
                            tile[index] = 0
                        for slot in range(near, count):
                            _add_site(tile, strip[order[slot]], fades[slot], probe, False)
                    for index in range(_FX, _FAR_FX):
                        tile[index] = 0
                    for slot in range(near):
                        _add_site(tile, strip[order[slot]], fades[slot], probe, True)
                    step = np.sqrt(_newton_step(tile, probe, heights[level]))
                    moved += step
                    if step < _TOLERANCE:
                        break
                for pixel in range(_PIXELS):
                    forces[i, j, level, pixel] = tile[_FZ + pixel]
                if positions.size:
                    for index in range(3 * _PIXELS):
                        positions[i, j, level, index] = tile[_PROBE_X + index]


@_compile
def differentiate_energy(
    sites: Floats32,
    xs: Floats32,
    ys: Floats32,
    positions: Floats32,
    probe: Probe,
    starts: NDArray[np.int64],
    entries: NDArray[np.int64],
    slopes: Floats32,
    derivatives: Floats32,
) -> None:
    """Add to `derivatives` (I, J, heights, P * 32) those of the probe's energy in the sample by P parameters.

    The probe stays at the `positions` that `relax_probe` found. Its energy is least there, so its moving would change
    nothing to first order. How the sites depend on the parameters is a sparse matrix: site s has the items
    `starts[s]` to `starts[s + 1]`, each with a column and a parameter in `entries` (items, 2), and its `slopes`.
    """
    tile = np.zeros(_ROWS_END, f32)
    by_column = np.zeros((SITE_COLUMNS, _PIXELS), f32)
    order = np.empty(len(sites), np.int64)
    for i in range(len(xs)):
        for j in range(len(ys)):
            count = _select_sites(sites, xs[i], ys[j], 0.0, _DERIVATIVE_CUTOFF, order, 0)
            _place_pixels(tile, xs[i], ys[j])
            for level in range(positions.shape[2]):
                for index in range(3 * _PIXELS):
                    tile[_PROBE_X + index] = positions[i, j, level, index]
                sums = derivatives[i, j, level].reshape(-1, _PIXELS)
                for site in order[:count]:
                    _differentiate_site(tile, sites[site], probe, by_column)
                    for item in range(starts[site], starts[site + 1]):
                        column, parameter, slope = entries[item, 0], entries[item, 1], slopes[item]
                        for pixel in range(_PIXELS):
                            sums[parameter, pixel] += slope * by_column[column, pixel]


@_inline
def _select_sites(
    sites: Floats32, xs: Floats32, ys: Floats32, least: float, most: float, order: NDArray[np.int64], count: int
) -> int:
    """List in `order`, from `count` on, the sites whose distance from the tile is in a range. Return the new count."""
    for site in range(len(sites)):
        dx = max(xs[0] - sites[site, X], sites[site, X] - xs[-1], 0.0)
        dy = max(ys[0] - sites[site, Y], sites[site, Y] - ys[-1], 0.0)
        if least * least <= dx * dx + dy * dy < most * most:
            order[count] = site
            count += 1
    return count


@_inline
def _place_pixels(tile: Floats32, xs: Floats32, ys: Floats32) -> None:
    for pixel in range(_PIXELS):
        tile[_PIXEL_X + pixel] = xs[pixel // TILE_SHAPE[1]]
        tile[_PIXEL_Y + pixel] = ys[pixel % TILE_SHAPE[1]]


@_inline
def _fade_sites(tile: Floats32, sites: Floats32, order: NDArray[np.int64], width: f32, halo: Floats32) -> Floats32:
    """Return how much each listed site counts at each pixel, and sum their attraction of the apex into `halo`."""
    fades = np.empty((len(order), _PIXELS), f32)
    halo[:] = 0
    for slot, site in enumerate(order):
        x, y, dispersion = sites[site, X], sites[site, Y], sites[site, ENERGY] * sites[site, RADIUS] ** 6
        for pixel in range(_PIXELS):
            dx, dy = tile[_PIXEL_X + pixel] - x, tile[_PIXEL_Y + pixel] - y
            square = dx * dx + dy * dy
            inside = min(max((f32(CUTOFF**2) - square) * f32(1 / (CUTOFF**2 - _FADE_START**2)), f32(0)), f32(1))
            fades[slot, pixel] = fade = inside * inside * (f32(3) - f32(2) * inside)
            profile = width * width / (width * width + square)
            halo[pixel] += dispersion * fade * (profile * profile) * (profile * profile)
    return fades


@_inline
def _extrapolate(tile: Floats32, probe: Probe, heights: Floats32, level: int) -> None:
    """Move the probe to where it will probably be at this height: as far again as it moved for the last one."""
    if level == 0:
        hanging = np.sqrt(probe.length**2 - probe.offset_x**2 - probe.offset_y**2)
        for index in range(_PROBE_X, _FX):
            tile[index] = 0
        for pixel in range(_PIXELS):
            tile[_PROBE_Z + pixel] = tile[_LAST_Z + pixel] = heights[0] - hanging
        return
    descent = heights[level] - heights[level - 1]
    for index in range(3 * _PIXELS):
        now = tile[_PROBE_X + index]
        move = now - tile[_LAST_X + index]
        if level == 1:
            move = descent if index >= 2 * _PIXELS else f32(0)
        tile[_PROBE_X + index] = now + min(max(move, f32(-_MAX_STEP)), f32(_MAX_STEP))
        tile[_LAST_X + index] = now


@_inline
def _separation(tile: Floats32, pixel: int, x: f32, y: f32, z: f32) -> tuple[f32, f32, f32, f32]:
    """Return the vector from a site to the probe, and the inverse of its squared length."""
    dx = tile[_PIXEL_X + pixel] + tile[_PROBE_X + pixel] - x
    dy = tile[_PIXEL_Y + pixel] + tile[_PROBE_Y + pixel] - y
    dz = tile[_PROBE_Z + pixel] - z
    return dx, dy, dz, f32(1) / (dx * dx + dy * dy + dz * dz + f32(_SOFTENING))


@_inline
def _coulomb_force(charge: f32, dz: f32, inverse: f32, probe: Probe) -> tuple[f32, f32, f32]:
    """Return a, b and c: the force is a (monopole) plus b (quadrupole) times the separation, less c along z."""
    cube = charge * inverse * np.sqrt(inverse)
    fifth = probe.quadrupole * cube * inverse
    return probe.monopole * cube, fifth * (f32(15) * dz * dz * inverse - f32(3)), f32(6) * fifth * dz


@_inline
def _add_site(tile: Floats32, site: Floats32, fade: Floats32, probe: Probe, is_near: bool) -> None:
    """Add a site's force on the probe and, for a near site, its Hessian, in which a quadrupole is too weak to count."""
    x, y, z, charge = site[X], site[Y], site[Z], site[CHARGE]
    square_radius, depth = site[RADIUS] * site[RADIUS], f32(12) * site[ENERGY]
    first_row = _FX if is_near else _FAR_FX
    for pixel in range(_PIXELS):
        dx, dy, dz, inverse = _separation(tile, pixel, x, y, z)
        ratio = square_radius * inverse
        sixth = ratio * ratio * ratio
        scale = depth * fade[pixel] * sixth * inverse
        radial = scale * (sixth - f32(1))
        curvature = scale * inverse * (f32(14) * sixth - f32(8))
        quadrupole, vertical = f32(0), f32(0)
        if charge != 0:
            monopole, quadrupole, vertical = _coulomb_force(charge * fade[pixel], dz, inverse, probe)
            radial += monopole
            curvature += f32(3) * monopole * inverse
        if is_near:
            along_x, along_y = curvature * dx, curvature * dy
            tile[_HXX + pixel] += along_x * dx - radial
            tile[_HXY + pixel] += along_x * dy
            tile[_HXZ + pixel] += along_x * dz
            tile[_HYY + pixel] += along_y * dy - radial
            tile[_HYZ + pixel] += along_y * dz
            tile[_HZZ + pixel] += curvature * dz * dz - radial
        radial += quadrupole
        tile[first_row + pixel] += radial * dx
        tile[first_row + _PIXELS + pixel] += radial * dy
        tile[first_row + 2 * _PIXELS + pixel] += radial * dz - vertical


@_inline
def _newton_step(tile: Floats32, probe: Probe, height: f32) -> f32:
    """Move the probe towards its equilibrium, and leave the sample's vertical force there in its row.

    Return the sum of the squared steps over the tile, which is quicker than their maximum and bounds it.
    """
    total = f32(0)
    for pixel in range(_PIXELS):
        x, y = tile[_PROBE_X + pixel], tile[_PROBE_Y + pixel]
        bond_x, bond_y, bond_z = x + probe.offset_x, y + probe.offset_y, tile[_PROBE_Z + pixel] - height
        inverse_length = f32(1) / np.sqrt(bond_x * bond_x + bond_y * bond_y + bond_z * bond_z)
        tension = probe.radial_stiffness * (f32(1) - probe.length * inverse_length)
        along = (probe.radial_stiffness - tension) * inverse_length * inverse_length
        sample_fz = tile[_FZ + pixel] + tile[_FAR_FZ + pixel]
        fx = tile[_FX + pixel] + tile[_FAR_FX + pixel] - tension * bond_x - probe.stiffness * x
        fy = tile[_FY + pixel] + tile[_FAR_FY + pixel] - tension * bond_y - probe.stiffness * y
        fz = sample_fz - tension * bond_z

        # Eliminate z, along which the bond is stiff.
        hzz = tile[_HZZ + pixel] + along * bond_z * bond_z + tension
        compliance = f32(1) / max(hzz, f32(0.25) * probe.radial_stiffness)
        hxz, hyz = tile[_HXZ + pixel] + along * bond_x * bond_z, tile[_HYZ + pixel] + along * bond_y * bond_z
        hxx = tile[_HXX + pixel] + along * bond_x * bond_x + tension + probe.stiffness - hxz * hxz * compliance
        hyy = tile[_HYY + pixel] + along * bond_y * bond_y + tension + probe.stiffness - hyz * hyz * compliance
        hxy = tile[_HXY + pixel] + along * bond_x * bond_y - hxz * hyz * compliance
        gx, gy = fx - hxz * fz * compliance, fy - hyz * fz * compliance

        # Above a bond the probe sits on a ridge. Raising the least eigenvalue makes it slide off, and not climb.
        least = f32(0.5) * (hxx + hyy) - np.sqrt(f32(0.25) * (hxx - hyy) * (hxx - hyy) + hxy * hxy)
        lift = max(f32(0.25) * probe.stiffness - least, f32(0))
        hxx, hyy = hxx + lift, hyy + lift
        inverse_determinant = f32(1) / (hxx * hyy - hxy * hxy)
        step_x, step_y = (hyy * gx - hxy * gy) * inverse_determinant, (hxx * gy - hxy * gx) * inverse_determinant
        shrink = f32(_MAX_STEP) / np.sqrt(max(step_x * step_x + step_y * step_y, f32(_MAX_STEP**2)))
        step_x, step_y = step_x * shrink, step_y * shrink
        step_z = min(max((fz - hxz * step_x - hyz * step_y) * compliance, f32(-_MAX_STEP)), f32(_MAX_STEP))

        tile[_PROBE_X + pixel] = x + step_x
        tile[_PROBE_Y + pixel] = y + step_y
        tile[_PROBE_Z + pixel] += step_z
        change = tile[_HXZ + pixel] * step_x + tile[_HYZ + pixel] * step_y + tile[_HZZ + pixel] * step_z
        tile[_FZ + pixel] = sample_fz - change
        total += step_x * step_x + step_y * step_y + step_z * step_z
    return total


@_inline
def _differentiate_site(tile: Floats32, site: Floats32, probe: Probe, by_column: Floats32) -> None:
    """Fill `by_column` (6, 32) with the derivatives of the probe's energy by each column of a site."""
    x, y, z, radius, depth, charge = site[X], site[Y], site[Z], site[RADIUS], f32(12) * site[ENERGY], site[CHARGE]
    rows = by_column.reshape(-1)
    for pixel in range(_PIXELS):
        dx, dy, dz, inverse = _separation(tile, pixel, x, y, z)
        ratio = radius * radius * inverse
        sixth = ratio * ratio * ratio
        virial = depth * sixth * (sixth - f32(1))
        monopole, quadrupole, vertical = _coulomb_force(charge, dz, inverse, probe)
        radial = virial * inverse + monopole + quadrupole
        rows[X * _PIXELS + pixel] = radial * dx
        rows[Y * _PIXELS + pixel] = radial * dy
        rows[Z * _PIXELS + pixel] = radial * dz - vertical
        rows[RADIUS * _PIXELS + pixel] = virial / radius
        rows[ENERGY * _PIXELS + pixel] = sixth * (sixth - f32(2))
        angular = probe.quadrupole * inverse * (f32(3) * dz * dz * inverse - f32(1))
        rows[CHARGE * _PIXELS + pixel] = np.sqrt(inverse) * (probe.monopole + angular)
