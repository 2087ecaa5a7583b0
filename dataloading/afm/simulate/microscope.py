"""Simulated AFM stacks of a molecule in a random pose, by the probe-particle model of ppafm."""

import logging
import warnings
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from unraster.dataloading.afm.readers.base import MIN_SIDE
from unraster.dataloading.afm.simulate.molecules import Geometry
from unraster.dataloading.afm.simulate.poses import build_scene, draw_pose
from unraster.errors import InputError
from unraster.graphs.kdtree import KDTree

# Lengths are in angstrom. The apex is the metal end of the tip, from which the probe particle hangs.
MAX_WIDTH, MAX_SLICES = 128.0, 20
STACKS_PER_SCENE = 4  # of a varied simulation
_HEIGHT_STEP = 0.1
_AMPLITUDE_STEPS = 10  # heights that the tip's oscillation spans
_PROBE = 8  # the atomic number of a CO tip's oxygen
_PROBE_LENGTH = 3.0
_PROBE_SWING = 2.5  # how far the probe may bend out of the scan window
_MAX_PROBE_OFFSET, _MAX_VARIED_PROBE_OFFSET = 0.3, 0.5  # of its resting place from the tip's axis
_QUADRUPOLE_CHARGES, _QUADRUPOLE_HEIGHTS = (-5, 10, -5, 0), (0.1, 0, -0.1, 0)  # of the probe
_APEX_HEIGHT = 10.0  # the molecule is moved, not the tip, so that one force grid serves every sample
_APEX_GAP, _APEX_JITTER = 5.8, 0.1  # from the highest van der Waals sphere to where the apex starts
_USUAL_SLICES = 10
_USUAL_APPROACH = (_USUAL_SLICES + _AMPLITUDE_STEPS - 2) * _HEIGHT_STEP  # how far the apex descends for so many
_VARIED_HEIGHTS, _VARIED_STEP = 27, 0.125  # of a varied approach for so many
_EXTRA_APPROACH = 0.35  # by which it ends nearer than a plain one
# Lennard-Jones halogens stand far higher above a ring than measured ones. So much may come off the radii of Cl and Br.
_HALOGEN_OVERSIZE = {17: 0.25, 35: 0.5}
_MAX_HOLE_CHARGE, _HOLE_DISTANCE = 0.14, 1.5  # of their sigma hole, which makes them oval


@dataclass(frozen=True)
class ScanSettings:
    """What to simulate. Its repr identifies the files that were begun with it, so its names must stay."""

    size: int = 64  # pixels along a side
    pixel_size: float = 0.25  # angstrom
    slices: int = 10
    keep_orientation: bool = False
    varied: bool = field(default=False, repr=False)  # left out of the text that identifies a plain simulation

    def __post_init__(self) -> None:
        # The force grid has 1000 points a cubic angstrom, and below the last slice the probe would hit the molecule.
        if self.size < MIN_SIDE or self.width > MAX_WIDTH or self.slices > MAX_SLICES:
            raise InputError(
                f"A scan of {self.size} pixels, {self.width:g} angstrom and {self.slices} slices cannot be simulated. "
                f"Keep --size from {MIN_SIDE}, --size times --pixel-size to {MAX_WIDTH:g}, "
                f"and --slices to {MAX_SLICES}."
            )

    @property
    def width(self) -> float:
        """The distance from the first pixel to the last, in angstrom."""
        return (self.size - 1) * self.pixel_size


class Scan(NamedTuple):
    """One simulated stack with its labels."""

    stack: NDArray[np.float32]  # (x, y, heights) in Hz, the farthest slice first
    atoms: NDArray[np.float32]  # (N, 5): x, y, z, charge, atomic number; the top atom has z = 0
    window: NDArray[np.float32]  # (2, 3): the centres of the first and last pixel, at the apex's mean height


class Microscope:
    """A ppafm simulator with a CO tip, set up once for all scans of these settings. It needs OpenCL."""

    def __init__(self, settings: ScanSettings) -> None:
        import pyopencl
        from ppafm.ocl.AFMulator import AFMulator

        logging.getLogger("ppafm").setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", category=pyopencl.CompilerWarning)
        warnings.filterwarnings("ignore", "Kernel .* has been retrieved more than once")
        try:
            pyopencl.get_platforms()
        except pyopencl.Error:
            raise InputError(
                "ppafm needs an OpenCL driver. A GPU's own will do; for the CPU, on Debian or Ubuntu, "
                "run: apt-get install pocl-opencl-icd"
            ) from None
        self.settings = settings
        if settings.varied:  # the plain gradient, which `scan_varied` averages over any amplitude
            heights = _VARIED_HEIGHTS + round(1.4 * (settings.slices - _USUAL_SLICES))
            step, grid_density, averaged_steps = _VARIED_STEP, 6, 2
            depth = np.ceil((heights * step + 1) * grid_density) / grid_density
        else:
            heights = settings.slices + _AMPLITUDE_STEPS - 1
            step, grid_density, averaged_steps = _HEIGHT_STEP, 10, _AMPLITUDE_STEPS
            depth = np.ceil(heights * step + 2)
        # The force grid covers only where the probe can get to: a fifth of ppafm's own, which is most of the time.
        # Its side is a multiple of 8 points: ppafm writes past the end of a grid whose size is no multiple of 32.
        side = 8 / grid_density * np.ceil((settings.width + 2 * _PROBE_SWING) * grid_density / 8)
        corner = [-_PROBE_SWING, -_PROBE_SWING, _APEX_HEIGHT - _PROBE_LENGTH - heights * step - 0.6]
        self._afm = AFMulator(
            pixPerAngstrome=grid_density,
            lvec=np.vstack([corner, np.diag([side, side, depth])]),
            scan_dim=(settings.size, settings.size, heights),
            scan_window=((0.0, 0.0, _APEX_HEIGHT - heights * step), (settings.width, settings.width, _APEX_HEIGHT)),
            iZPP=_PROBE,
            Qs=list(_QUADRUPOLE_CHARGES),
            QZs=list(_QUADRUPOLE_HEIGHTS),
            df_steps=averaged_steps,
            tipR0=[0.0, 0.0, _PROBE_LENGTH],
            npbc=(0, 0, 0),
        )
        self._usual_radii = np.array([row[0] for row in self._afm.typeParams])
        self._radii = self._usual_radii  # of Lennard-Jones, by atomic number less one

    def scan(self, molecule: Geometry, random: np.random.Generator) -> Scan:
        """Scan the molecule in a random pose, with the usual tip, heights and amplitude."""
        settings = self.settings
        positions = draw_pose(molecule, settings.width, random, keep_orientation=settings.keep_orientation)
        sample = replace(molecule, positions=positions)
        apex = self._top_height(sample) + _APEX_GAP + random.uniform(-_APEX_JITTER, _APEX_JITTER)
        stack, atoms = self._approach(sample, apex, _MAX_PROBE_OFFSET, random)
        farthest = apex - (_AMPLITUDE_STEPS - 1) * _HEIGHT_STEP / 2
        return Scan(stack, atoms, self._window(farthest, farthest - (settings.slices - 1) * _HEIGHT_STEP))

    def scan_in_place(self, positions: NDArray[np.float64], numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the (x, y, heights) stack of uncharged atoms just where they are, at (N, 3) `positions`."""
        sample = Geometry(positions, numbers, np.zeros(len(numbers)))
        stack, _ = self._approach(sample, self._top_height(sample) + _APEX_GAP, 0, np.random.default_rng(0))
        return stack

    def scan_varied(self, molecule: Geometry, random: np.random.Generator) -> list[Scan]:
        """Scan a random scene with a random tip, as STACKS_PER_SCENE stacks that differ in heights and amplitude."""
        settings, heights = self.settings, self._afm.scan_dim[2]
        scene = build_scene(molecule, settings.width, random, keep_orientation=settings.keep_orientation)
        self._randomise_forces(random)
        usual_lowest = self._top_height(scene) + _APEX_GAP - _USUAL_APPROACH
        apex = usual_lowest - _EXTRA_APPROACH + (heights - 1) * _VARIED_STEP
        hole_charge = random.uniform(0, _MAX_HOLE_CHARGE)
        gradients, atoms = self._approach(scene, apex, _MAX_VARIED_PROBE_OFFSET, random, hole_charge)
        gradient_heights = apex - (np.arange(heights - 1) + 0.5) * _VARIED_STEP

        scans = []
        for number in range(STACKS_PER_SCENE):
            nearness = (number - 1 + random.random()) / (STACKS_PER_SCENE - 1)
            if number == 0:  # the first stays near the usual settings
                lowest = usual_lowest + random.uniform(-0.15, 0.2)
                step = random.uniform(0.085, 0.125)
                amplitude = random.uniform(0.7, 1.1)
                max_blur = 0.0
            else:  # each of the others ends nearer than the one before
                lowest = usual_lowest + (0.2 - (0.2 + _EXTRA_APPROACH) * nearness)
                step = random.uniform(0.06, 0.16)
                amplitude = random.uniform(0.4, 1.15)
                max_blur = 0.3  # the model's probe is cold and a point, and so sharper than any real one
            blur = random.uniform(0, max_blur)
            centres = lowest + amplitude / 2 + step * np.arange(settings.slices)[::-1]
            # The frequency shift is the gradient's mean under a semicircle (Giessibl, 2001).
            weights = np.sqrt(np.maximum(1 - ((gradient_heights[:, None] - centres) * 2 / amplitude) ** 2, 0))
            stack = (gradients @ (weights / weights.sum(0))).astype(np.float32)
            stack = gaussian_filter(stack, blur / settings.pixel_size, axes=(0, 1))
            scans.append(Scan(stack, atoms, self._window(centres[0], centres[-1])))
        return scans

    def _randomise_forces(self, random: np.random.Generator) -> None:
        """Draw the tip's stiffness and charge, and the elements' radii."""
        stiffness = 0.25 * np.exp(random.uniform(-0.3, 0.9))
        self._afm.setStiffness([stiffness, stiffness, 0, 30])
        # Only the product counts, and estimates of a molecule's charges differ as much as tips do.
        charge_factor = random.uniform(0.2, 2.4)
        self._afm.setQs([charge * charge_factor for charge in _QUADRUPOLE_CHARGES], list(_QUADRUPOLE_HEIGHTS))
        self._radii = self._usual_radii + random.normal(0, 0.04, len(self._usual_radii)) * random.random()
        shrinkage = random.random()
        for number, oversize in _HALOGEN_OVERSIZE.items():
            self._radii[number - 1] -= oversize * shrinkage

    def _top_height(self, sample: Geometry) -> float:
        """Return the height of the highest van der Waals sphere."""
        return float((sample.positions[:, 2] + self._radii[sample.numbers - 1]).max())

    def _window(self, farthest: float, nearest: float) -> NDArray[np.float32]:
        return np.array([[0, 0, farthest], [self.settings.width, self.settings.width, nearest]], np.float32)

    def _approach(
        self, sample: Geometry, apex: float, max_offset: float, random: np.random.Generator, hole_charge: float = 0
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Lower the tip from the height `apex`, and return the stack and the atoms as a `Scan` has them."""
        from ppafm.common import getAtomsREA

        particles = _add_sigma_holes(sample, hole_charge) if hole_charge else sample
        lennard_jones = getAtomsREA(_PROBE, particles.numbers, self._afm.typeParams)  # radius, energy, ...
        lennard_jones[:, 0] += (self._radii - self._usual_radii)[particles.numbers - 1]
        lennard_jones[len(sample.numbers) :, 1] = 0  # a hole is only a charge
        angle = random.uniform(0, 2 * np.pi)
        distance = max_offset * np.sqrt(random.random())
        offset = distance * np.array([np.cos(angle), np.sin(angle), 0])
        self._afm.tipR0 = [*offset[:2], _PROBE_LENGTH]
        positions = particles.positions + np.array([0, 0, _APEX_HEIGHT - apex])
        stack = self._afm(positions, particles.numbers, particles.charges, REAs=lennard_jones)
        # A probe that rests off its axis shifts the whole image. The labels follow, to sit on what it shows.
        return stack, np.column_stack([sample.positions - offset, sample.charges, sample.numbers]).astype(np.float32)


def _add_sigma_holes(sample: Geometry, charge: float) -> Geometry:
    """Move some of each Cl's and Br's charge out along its bond, onto a further particle."""
    is_halogen = np.isin(sample.numbers, list(_HALOGEN_OVERSIZE))
    if not is_halogen.any() or len(sample.numbers) == 1:
        return sample
    halogens = sample.positions[is_halogen]
    lengths, partners = KDTree(sample.positions).query(halogens, [2])  # the nearest atom is the halogen itself
    holes = halogens + _HOLE_DISTANCE * (halogens - sample.positions[partners[:, 0]]) / lengths
    return Geometry(
        np.concatenate([sample.positions, holes]),
        np.append(sample.numbers, [1] * len(holes)),
        np.append(sample.charges - charge * is_halogen, [charge] * len(holes)),
    )
