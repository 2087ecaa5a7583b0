"""A labelled stack of a molecule, with a random pose and, if asked for, a random microscope. Lengths are in angstrom.

The ranges of `varied` cover what fitting measured scans gave, which docs/reference/simulator.md lists.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from unraster.configs.afm.elements import SYMBOLS
from unraster.configs.afm.simulation import SimulationConfig
from unraster.dataloading.afm.blur import blur_matrix
from unraster.dataloading.afm.simulate import scenes
from unraster.dataloading.afm.simulate.geometry import Geometry
from unraster.dataloading.afm.simulate.microscope import lower_tip
from unraster.dataloading.afm.simulate.sites import HALOGEN_OVERSIZE, RADII, TIPS, SiteModel, Tip, build_sites

_USUAL_STEP = 0.1
_USUAL_AMPLITUDE = 1.0
_USUAL_NEAREST = -0.34  # the last slice, from the tip's usual height above the highest van der Waals sphere
_MAX_SPAN = 2.0  # of a varied series
_MAX_EXCESS = 0.55  # by which the probe comes nearer to a protruding atom than it would to a flat molecule
_LABEL_MARGIN = 3.5  # of a scene's atoms, those that are farther outside the window are not listed


class Scan(NamedTuple):
    """One simulated stack with its labels."""

    stack: NDArray[np.float32]  # (heights, x, y) in Hz, the farthest slice first
    atoms: NDArray[np.float32]  # (N, 5): x, y, z, charge, atomic number; the top atom has z = 0
    window: NDArray[np.float32]  # (2, 3): the centres of the first and last pixel, at the apex's mean height


@dataclass(frozen=True)
class Scanner:
    """Simulates square stacks whose first pixel is at x = y = 0."""

    config: SimulationConfig
    size: int = 64  # pixels along a side
    pixel_size: float = 0.25
    slices: int = 10
    centred: bool = True  # or else a molecule lies anywhere in the window
    threads: int = 1

    @property
    def width(self) -> float:
        """The distance from the first pixel to the last."""
        return (self.size - 1) * self.pixel_size

    @property
    def step_range(self) -> tuple[float, float]:
        """The least and the greatest height step between slices."""
        if self.config.varied and not self.config.z_step:
            return 0.03, min(0.2, _MAX_SPAN / max(self.slices - 1, 1))
        step = self.config.z_step or _USUAL_STEP
        return step, step

    def scan(self, molecule: Geometry, random: Generator, draw_other: Callable[[], Geometry] | None = None) -> Scan:
        """Scan a molecule. A scene with neighbours shows copies of it or, given `draw_other`, other molecules."""
        scene = self._draw_scene(molecule, draw_other, random)
        tip, site_model = self._draw_tip(random), self._draw_site_model(random)
        radius_changes: NDArray[np.float64] | float = 0.0
        if self.config.max_disorder:  # no atom is quite like the others of its element
            changes = random.normal(0, self.config.max_disorder * random.random(), (len(scene.numbers), 5))
            scene = replace(scene, positions=scene.positions + changes[:, :3], charges=scene.charges + changes[:, 3])
            radius_changes = changes[:, 4]
        blur = random.uniform(0, 0.15) - random.uniform(0, 0.45) * tip.radius_change if self.config.varied else 0
        heights = self._draw_heights(scene, tip, site_model, random)
        sites = build_sites(scene, tip, site_model, radius_changes)
        approach = lower_tip(sites, tip, (self.size, self.size), self.pixel_size, heights, threads=self.threads)
        stack = approach.images(heights, tip)
        if blur > 0:  # the model's probe is cold and a point, and so sharper than any real one
            axis = self.pixel_size * np.arange(self.size, dtype=np.float64)
            weights = blur_matrix(axis, axis, blur)
            stack = weights @ stack @ weights.T

        atoms = np.column_stack([scene.positions, scene.charges, scene.numbers]).astype(np.float32)
        if len(atoms) > len(molecule.numbers):
            atoms = atoms[(np.abs(atoms[:, :2] - self.width / 2) < self.width / 2 + _LABEL_MARGIN).all(1)]
        top = atoms[:, 2].max(initial=-np.inf) if len(atoms) else 0
        atoms[:, 2] -= top
        window = np.array([[0, 0, heights[0] - top], [self.width, self.width, heights[-1] - top]], np.float32)
        return Scan(stack, atoms, window)

    def _draw_scene(self, molecule: Geometry, draw_other: Callable[[], Geometry] | None, random: Generator) -> Geometry:
        config = self.config

        def orient(geometry: Geometry) -> Geometry:
            return scenes.orient(geometry, random, keep_orientation=config.keep_orientation, adsorb=config.varied)

        scene = scenes.place(orient(molecule), self.width, random, centred=self.centred)
        if random.random() < config.neighbour_share and molecule.lattice is None:
            scene = scenes.add_neighbours(scene, lambda: orient(draw_other() if draw_other else molecule), random)
        if config.adatoms:
            scene = scenes.add_adatoms(scene, [SYMBOLS.index(metal) for metal in config.adatoms], random)
        if config.varied:
            # Drift during a scan shears and stretches it.
            stretch, shear = random.normal(0, 0.03 * random.random(), 2)
            strain = (scene.positions[:, :2] - self.width / 2) @ np.array([[stretch, shear, 0], [shear, -stretch, 0]])
            scene = replace(scene, positions=scene.positions + strain)
        return scene

    def _draw_tip(self, random: Generator) -> Tip:
        config, tip = self.config, TIPS[self.config.tip]
        max_offset = 0.3
        if config.varied:
            max_offset = 0.3 + 0.8 * random.random() ** 3
            tip = replace(
                tip,
                stiffness=tip.stiffness * np.exp(random.uniform(-0.3, 1.5)),
                # Only the product counts, and estimates of a molecule's charges differ as much as tips do.
                charge=tip.charge * (3 * random.random() ** 2 - 0.2),
                amplitude=0.5 + 1.2 * random.random() ** 1.5,
                radius_change=random.uniform(-0.85, 0.1),
                halo=max(0, random.uniform(-0.2, 0.8)),
                halo_width=random.uniform(4, 7),
            )
        angle, distance = random.uniform(0, 2 * np.pi), max_offset * np.sqrt(random.random())
        given = config.model_dump(include={"stiffness", "charge", "amplitude"}, exclude_none=True)
        return replace(tip, offset=(distance * np.cos(angle), distance * np.sin(angle)), **given)

    def _draw_site_model(self, random: Generator) -> SiteModel:
        given = {SYMBOLS.index(element): radius for element, radius in self.config.radii.items()}
        if not self.config.varied:
            return SiteModel(given)
        radii = RADII + random.normal(0, 0.04, len(RADII))
        radii[1] += random.uniform(-0.4, 0.15)
        radii[list(HALOGEN_OVERSIZE)] -= random.uniform(0.3, 1.4) * np.array(list(HALOGEN_OVERSIZE.values()))
        return SiteModel(
            dict(enumerate(radii.tolist())) | given,
            bond_share=0.8 * random.random() ** 2,
            halogen_width=random.uniform(0.2, 0.55),
            hole_charge=random.uniform(0, 0.16),
        )

    def _draw_heights(self, scene: Geometry, tip: Tip, site_model: SiteModel, random: Generator) -> NDArray[np.float64]:
        tops = scene.positions[:, 2] + site_model.atom_radii(scene.numbers) - RADII[6]
        step = random.uniform(*self.step_range)
        if self.config.varied:
            # People go on lowering the tip past one atom that stands out, until they see the others.
            in_sight = (np.abs(scene.positions[:, :2] - self.width / 2) < self.width / 2 + 1).all(1)
            tops = np.sort(tops[in_sight] if in_sight.any() else tops)
            excess = min(_MAX_EXCESS, tops[-1] - tops[len(tops) * 3 // 4])
            nearest = tops[-1] - random.uniform(0.3, 1) * excess + random.triangular(-0.55, -0.2, 0.3)
        else:
            nearest = tops.max() + _USUAL_NEAREST + random.uniform(-0.1, 0.1)
        nearest += max(tip.amplitude - _USUAL_AMPLITUDE, 0) / 2  # or a wide swing would reach into the sample
        return tip.usual_height + nearest + step * np.arange(self.slices)[::-1]
