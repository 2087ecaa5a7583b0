"""The simulated scan of one molecule as a function of the fit's parameters, with its derivatives."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.configs.afm.elements import METALS, SYMBOLS
from unraster.dataloading.afm.blur import blur_matrix
from unraster.dataloading.afm.fit import parameters
from unraster.dataloading.afm.fit.parameters import ParameterSpace, Range, Values
from unraster.dataloading.afm.fit.target import Target
from unraster.dataloading.afm.simulate.adsorption import Deformation, FlexibleMolecule
from unraster.dataloading.afm.simulate.geometry import Geometry, rotate_about_z
from unraster.dataloading.afm.simulate.kernels import Floats32, differentiate_energy
from unraster.dataloading.afm.simulate.microscope import Approach, halo_weights, lower_tip
from unraster.dataloading.afm.simulate.sites import (
    HALOGEN_OVERSIZE,
    RADII,
    SiteModel,
    Tip,
    build_sites,
)

_DIFFERENCE = 1e-3  # the step of finite differences
_HEIGHT_LIMITS = (-0.9, 5.0)  # in angstrom from the usual height. Below, the probe would pass through the molecule.


class Simulation(NamedTuple):
    """What one set of values gives."""

    values: Values
    sites: NDArray[np.float64]
    approach: Approach
    images: Floats32  # (K, x, y) in Hz, on the target's pixels and blurred as they are


class ScanModel:
    """Simulates the slices of `target` from a molecule that lies flat on the origin, and from a kind of tip.

    `shared_names` are the parameters to vary that all slices have. A `rough` model leaves out the fine details.
    """

    def __init__(self, molecule: FlexibleMolecule, target: Target, tip: Tip, *, rough: bool = False) -> None:
        self.molecule, self.target, self._tip = molecule, target, tip
        elements = set(molecule.geometry.numbers.tolist())
        self._top = float(molecule.geometry.positions[molecule.geometry.in_skeleton, 2].max())
        self._varied_elements = sorted(elements - {6})
        self._twist_names = [f"twist_{number}" for number in range(len(molecule.fragments))]
        sample_ranges: dict[str, Range] = {
            **{f"radius_{SYMBOLS[number]}": parameters.RADIUS_RANGE for number in self._varied_elements},
            **dict.fromkeys(self._twist_names, parameters.TWIST_RANGE),
            **(parameters.OXYGEN_RANGES if 8 in elements else {}),
            **(parameters.METAL_RANGES if elements & METALS else {}),
            **(parameters.HALOGEN_RANGES if elements & HALOGEN_OVERSIZE.keys() else {}),
            **parameters.SAMPLE_RANGES,
        }
        self.shape_names = [*self._twist_names, "tilt_x", "tilt_y", "bend_x", "bend_y", "bend_xy"]
        self._held_names = [name for name in sample_ranges if rough and name.startswith(parameters.FINE_DETAILS)]
        self._site_names = ["angle", "x", "y", *(name for name in sample_ranges if name not in self._held_names)]
        # The last parameters are those of single slices, slice by slice.
        slice_ranges = {
            f"{name}_{number}": limits
            for number in range(len(target.heights))
            for name, limits in parameters.SLICE_RANGES.items()
        }
        self.space = ParameterSpace(sample_ranges | parameters.SPRING_RANGES | parameters.IMAGE_RANGES | slice_ranges)
        self.shared_names = [name for name in self.space.names[: -len(slice_ranges)] if name not in self._held_names]

    def geometry(self, values: Values) -> Geometry:
        """Return the deformed molecule in its place, with x and y from the target's first pixel."""
        deformation = Deformation(
            np.array([values[name] for name in self._twist_names]),
            (values["tilt_x"], values["tilt_y"]),
            (values["bend_x"], values["bend_y"], values["bend_xy"]),
            values.get("oxygen_sink", 0.0),
            values.get("metal_sink", 0.0),
        )
        positions = rotate_about_z(self.molecule.deform(deformation), values["angle"])
        return replace(self.molecule.geometry, positions=positions + np.array([values["x"], values["y"], 0]))

    def tip(self, values: Values) -> Tip:
        """Return the tip that `values` describe."""
        return replace(
            self._tip,
            stiffness=self._tip.stiffness * math.exp(values["log_stiffness_factor"]),
            charge=self._tip.charge * values["charge_factor"],
            amplitude=values["amplitude"],
            offset=(values["offset_x"], values["offset_y"]),
            radius_change=values["probe_radius_change"],
            halo=values["halo"],
        )

    def heights(self, values: Values) -> NDArray[np.float64]:
        """Return the apex's mean height in each slice, above the molecule's plane."""
        above_middle = math.exp(values["log_step_factor"]) * (self.target.heights - self.target.heights.mean())
        return self.apex_heights(values, values["height"] + above_middle + self._by_slice(values, "shift_z"))

    def apex_heights(self, values: Values, from_usual: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the apex's heights that lie so far above the usual one, which follows the probe's size and offset."""
        return self._top + self.tip(values).usual_height + from_usual.clip(*_HEIGHT_LIMITS)

    def sites(self, values: Values) -> NDArray[np.float64]:
        """Return the (S, 6) sites of the molecule in its place. S is the same for all values."""
        geometry = self.geometry(values)
        geometry.positions[:, 0] += values["shear"] * (geometry.positions[:, 1] - values["y"])
        shrink = values.get("halogen_shrink", 0.0)
        radii = {
            number: RADII[number] + values[f"radius_{SYMBOLS[number]}"] - shrink * HALOGEN_OVERSIZE.get(number, 0)
            for number in self._varied_elements
        }
        site_model = SiteModel(
            radii, values["bond_share"] + 1e-9, values.get("halogen_width", 0.0), values.get("hole_charge", 0.0)
        )
        return build_sites(geometry, self.tip(values), site_model)

    def simulate(self, values: Values) -> Simulation:
        """Simulate the target's slices."""
        sites, tip, heights = self.sites(values), self.tip(values), self.heights(values)
        approach = lower_tip(sites, tip, self.target.shape, self.target.pixel_size, heights, keep_positions=True)
        return Simulation(values, sites, approach, self._resample(approach.images(heights, tip), values))

    def derivatives(self, simulation: Simulation) -> Floats32:
        """Return the derivatives of the images, as (P + 3, K, x, y).

        The first P are by `shared_names`. The last three are, in each slice, by its own shifts along x, y and z.
        """
        values, _, approach, images = simulation
        tip, heights = self.tip(values), self.heights(values)
        energy_weights = approach.shift_weights(heights, tip.amplitude, derivative=1)
        energies = np.concatenate([self._by_sites(simulation), self._by_springs(simulation)], -1)
        shifts = (energy_weights @ energies).reshape(*energies.shape[:2], len(heights), -1, approach.halo.shape[-1])
        names = [*self._site_names, *parameters.SPRING_RANGES]
        raw = dict(zip(names, approach.join_tiles(shifts).swapaxes(0, 1), strict=True))

        unchanged = approach.images(heights, tip)
        raw["height"] = (approach.images(heights + 0.01, tip) - unchanged) / 0.01
        raw["amplitude"] = (approach.images(heights, replace(tip, amplitude=tip.amplitude + 0.01)) - unchanged) / 0.01
        raw["halo"] = halo_weights(heights, replace(tip, halo=1))[:, None, None] * approach.join_tiles(approach.halo)
        by_name = dict(zip(raw, self._resample(np.stack(list(raw.values())), values), strict=True))

        for name in ("log_step_factor", "offset_x", "offset_y", "probe_radius_change"):  # these move the heights
            height_slopes = (self.heights(values | {name: values[name] + _DIFFERENCE}) - heights) / _DIFFERENCE
            by_name[name] = by_name.get(name, 0) + height_slopes[:, None, None] * by_name["height"]
        along_x, along_y = np.gradient(images, self.target.pixel_size, axis=(1, 2))
        xs, ys = self.target.axes
        by_name["scale_x"] = -along_x * ((xs - values["x"]) / values["scale_x"])[:, None]
        by_name["scale_y"] = -along_y * ((ys - values["y"]) / values["scale_y"])
        by_name["blur"] = (self._resample(unchanged, values | {"blur": values["blur"] + 0.01}) - images) / 0.01
        shared = [by_name[name] for name in self.shared_names]
        return np.stack([*shared, -along_x, -along_y, by_name["height"]], dtype=np.float32)

    def _by_sites(self, simulation: Simulation) -> Floats32:
        """Return the energy's derivatives by the parameters that change the sites, in tiles."""
        values, sites, approach, _ = simulation
        changed = [self.sites(values | {name: values[name] + _DIFFERENCE}) for name in self._site_names]
        slopes = (np.stack(changed, -1) - sites[..., None]) / _DIFFERENCE
        items = np.argwhere(np.abs(slopes) > 1e-6)  # a site, a column and a parameter
        starts = np.searchsorted(items[:, 0], np.arange(len(sites) + 1))
        *tiles, pixels = approach.forces.shape
        derivatives = np.zeros((*tiles, len(changed) * pixels), np.float32)
        differentiate_energy(
            sites.astype(np.float32),
            approach.xs,
            approach.ys,
            approach.positions,
            self.tip(values).for_kernel(),
            starts,
            np.ascontiguousarray(items[:, 1:]),
            slopes[tuple(items.T)].astype(np.float32),
            derivatives,
        )
        return derivatives

    def _by_springs(self, simulation: Simulation) -> Floats32:
        """Return the energy's derivatives by the logarithm of the stiffness and by the probe's offset, in tiles."""
        approach, probe = simulation.approach, self.tip(simulation.values).for_kernel()
        x, y, z = np.split(approach.positions, 3, -1)
        # The bond's tension balances the sample's vertical force.
        tension = approach.forces / (z - approach.heights[:, None].astype(np.float32))
        by_stiffness = probe.stiffness / 2 * (x * x + y * y)
        return np.concatenate([by_stiffness, tension * (x + probe.offset_x), tension * (y + probe.offset_y)], -1)

    def _resample(self, images: Floats32, values: Values) -> Floats32:
        """Scale, shift and blur simulated images of (..., K, x, y), as the scanner and `Target` did the measured."""
        blur = math.hypot(self.target.blur, values["blur"])
        matrices = []
        for name, axis in zip("xy", self.target.axes, strict=True):
            from_centre = axis - self._by_slice(values, f"shift_{name}")[:, None] - values[name]
            matrices.append(blur_matrix(values[name] + from_centre / values[f"scale_{name}"], axis, blur))
        return matrices[0] @ images @ matrices[1].mT

    def _by_slice(self, values: Values, name: str) -> NDArray[np.float64]:
        return np.array([values[f"{name}_{number}"] for number in range(len(self.target.heights))])
