"""One simulated AFM stack of one molecule in a random pose, by the probe-particle model of ppafm."""

import logging
import warnings
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from unraster.dataloading.afm.simulate.molecules import Geometry, lay_flat
from unraster.errors import InputError
from unraster.graphs.kdtree import KDTree

HEIGHT_STEP = 0.1  # angstrom
AMPLITUDE_STEPS = 10
PROBE = 8  # the oxygen of a CO tip
PROBE_LENGTH = 3.0
APEX_GAP, APEX_JITTER = 5.8, 0.1  # from the highest van der Waals sphere to where the apex starts
MAX_PROBE_OFFSET = 0.3
MAX_TILT_DEGREES = 5.0
MAX_SHIFT = 1.5
MAX_WIDTH, MAX_SLICES = 128.0, 20
SERIES, MOST_COPIES = 4, 4  # stacks that are cut from one varied scene; molecules in it
_VARIED_HEIGHTS, _VARIED_STEP, _CLOSER = 27, 0.125, 0.35  # its approach ends so much nearer than the plain one
# Lennard-Jones halogens stand far higher above a ring than measured ones. So much may come off their radii.
_OVERSIZE = {17: 0.25, 35: 0.5}
_MOST_HOLE, _HOLE_REACH = 0.14, 1.5  # their sigma hole, which makes them oval: its charge, and its distance
_BENDING = 2.5  # how far the probe may swing out of the scan window
_APEX = 10.0  # the molecule is moved, not the tip, so that one force grid serves every sample


@dataclass(frozen=True)
class ScanSettings:
    size: int = 64
    pixel_size: float = 0.25
    slices: int = 10
    keep_orientation: bool = False
    varied: bool = field(default=False, repr=False)  # left out of the text that identifies a plain simulation

    def __post_init__(self) -> None:
        # The force grid has 1000 points a cubic angstrom, and below the last slice the probe would hit the molecule.
        if self.size < 16 or self.width > MAX_WIDTH or self.slices > MAX_SLICES:
            raise InputError(
                f"A scan of {self.size} pixels, {self.width:g} angstrom and {self.slices} slices cannot be simulated. "
                f"Keep --size from 16, --size times --pixel-size to {MAX_WIDTH:g}, and --slices to {MAX_SLICES}."
            )

    @property
    def width(self) -> float:
        return (self.size - 1) * self.pixel_size


class Scan(NamedTuple):
    stack: NDArray[np.float32]  # (x, y, heights) in Hz, the farthest slice first
    atoms: NDArray[np.float32]  # (N, 5): x, y, z, charge, atomic number; the top atom has z = 0
    window: NDArray[np.float32]  # (2, 3): the centres of the first and last pixel, at the apex's mean height


class Microscope:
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
        heights, step, density, window = settings.slices + AMPLITUDE_STEPS - 1, HEIGHT_STEP, 10, AMPLITUDE_STEPS
        if settings.varied:  # the plain gradient, which `varied_scans` averages over any amplitude
            heights, step, density, window = _VARIED_HEIGHTS + round(1.4 * (settings.slices - 10)), _VARIED_STEP, 6, 2
        # The force grid covers only where the probe can get to: a fifth of ppafm's own, which is most of the time.
        # Its side is a multiple of 8 points: ppafm writes past the end of a grid whose size is no multiple of 32.
        side = 8 / density * np.ceil((settings.width + 2 * _BENDING) * density / 8)
        depth = np.ceil((heights * step + 1) * density) / density if settings.varied else np.ceil(heights * step + 2)
        corner = [-_BENDING, -_BENDING, _APEX - PROBE_LENGTH - heights * step - 0.6]
        self._afm = AFMulator(
            pixPerAngstrome=density,
            lvec=np.vstack([corner, np.diag([side, side, depth])]),
            scan_dim=(settings.size, settings.size, heights),
            scan_window=((0.0, 0.0, _APEX - heights * step), (settings.width, settings.width, _APEX)),
            iZPP=PROBE,
            Qs=[-5, 10, -5, 0],
            QZs=[0.1, 0, -0.1, 0],
            df_steps=window,
            tipR0=[0.0, 0.0, PROBE_LENGTH],
            npbc=(0, 0, 0),
        )
        self._usual_radii = np.array([row[0] for row in self._afm.typeParams])
        self._radii = self._usual_radii  # of Lennard-Jones, by atomic number less one

    def scan(self, molecule: Geometry, random: np.random.Generator) -> Scan:
        positions = self._pose(molecule, random)
        apex = self._top(positions, molecule.numbers) + APEX_GAP + random.uniform(-APEX_JITTER, APEX_JITTER)
        stack, atoms = self._approach(replace(molecule, positions=positions), apex, MAX_PROBE_OFFSET, random)
        farthest = apex - (AMPLITUDE_STEPS - 1) * HEIGHT_STEP / 2
        return Scan(stack, atoms, self._window(farthest, farthest - (self.settings.slices - 1) * HEIGHT_STEP))

    def image(self, positions: NDArray[np.float64], numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        """The stack of uncharged atoms just where they are."""
        molecule = Geometry(positions, numbers, np.zeros(len(numbers)))
        return self._approach(molecule, self._top(positions, numbers) + APEX_GAP, 0, np.random.default_rng(0))[0]

    def varied_scans(self, molecule: Geometry, random: np.random.Generator) -> list[Scan]:
        """One scene under a tip of its own, as SERIES stacks that differ in height, height step and amplitude."""
        scene, heights, slices = self._scene(molecule, random), self._afm.scan_dim[2], self.settings.slices
        stiffness, charge = 0.25 * np.exp(random.uniform(-0.3, 0.9)), random.uniform(0.2, 2.4)
        self._afm.setStiffness([stiffness, stiffness, 0, 30])
        # Only the product counts, and estimates of a molecule's charges differ as much as tips do.
        self._afm.setQs([-5 * charge, 10 * charge, -5 * charge, 0], [0.1, 0, -0.1, 0])
        self._radii = self._varied_radii(random)
        plain_end = self._top(scene.positions, scene.numbers) + APEX_GAP - 18 * HEIGHT_STEP
        apex = plain_end - _CLOSER + (heights - 1) * _VARIED_STEP
        gradients, atoms = self._approach(scene, apex, 0.5, random, random.uniform(0, _MOST_HOLE))
        levels, scans = apex - (np.arange(heights - 1) + 0.5) * _VARIED_STEP, []
        for number in range(SERIES):
            wide = number > 0  # the first stays near the usual settings, and each of the others ends nearer
            nearness = (number - 1 + random.random()) / (SERIES - 1)
            lowest = plain_end + (0.2 - (0.2 + _CLOSER) * nearness if wide else random.uniform(-0.15, 0.2))
            step = random.uniform(0.06, 0.16) if wide else random.uniform(0.085, 0.125)
            amplitude = random.uniform(0.4, 1.15) if wide else random.uniform(0.7, 1.1)
            centres = lowest + amplitude / 2 + step * np.arange(slices)[::-1]
            # The frequency shift is the gradient's mean under a semicircle (Giessibl, 2001).
            weights = np.sqrt(np.maximum(1 - ((levels[:, None] - centres) * 2 / amplitude) ** 2, 0))
            stack = (gradients @ (weights / weights.sum(0))).astype(np.float32)
            # The model's probe is cold and a point, and draws finer lines than any real one.
            stack = gaussian_filter(stack, wide * random.uniform(0, 0.3) / self.settings.pixel_size, axes=(0, 1))
            scans.append(Scan(stack, atoms, self._window(centres[0], centres[-1])))
        return scans

    def _varied_radii(self, random: np.random.Generator) -> NDArray[np.float64]:
        radii = self._usual_radii + random.normal(0, 0.04, len(self._usual_radii)) * random.random()
        radii[np.array(list(_OVERSIZE)) - 1] -= np.array(list(_OVERSIZE.values())) * random.random()
        return radii

    def _top(self, positions: NDArray[np.float64], numbers: NDArray[np.int64]) -> float:
        """Of the highest van der Waals sphere."""
        return float((positions[:, 2] + self._radii[numbers - 1]).max())

    def _window(self, farthest: float, nearest: float) -> NDArray[np.float32]:
        return np.array([[0, 0, farthest], [self.settings.width, self.settings.width, nearest]], np.float32)

    def _approach(
        self, sample: Geometry, apex: float, most_offset: float, random: np.random.Generator, hole: float = 0
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        from ppafm.common import getAtomsREA

        felt = _with_holes(sample, hole) if hole else sample
        pairs = getAtomsREA(PROBE, felt.numbers, self._afm.typeParams)
        pairs[:, 0] += (self._radii - self._usual_radii)[felt.numbers - 1]
        pairs[len(sample.numbers) :, 1] = 0  # a hole is only a charge
        angle, reach = random.uniform(0, 2 * np.pi), most_offset * np.sqrt(random.random())
        offset = reach * np.array([np.cos(angle), np.sin(angle), 0])
        self._afm.tipR0 = [*offset[:2], PROBE_LENGTH]
        stack = self._afm(felt.positions + np.array([0, 0, _APEX - apex]), felt.numbers, felt.charges, REAs=pairs)
        # A probe that rests off its axis shifts the whole image. The labels follow, to sit on what it shows.
        return stack, np.column_stack([sample.positions - offset, sample.charges, sample.numbers]).astype(np.float32)

    def _scene(self, molecule: Geometry, random: np.random.Generator) -> Geometry:
        """Often with copies of itself, slid in from the sides until they touch, as in an island."""
        positions, width = self._pose(molecule, random), self.settings.width
        for _ in range(random.choice(MOST_COPIES, p=(0.65, 0.15, 0.1, 0.1))):
            other, angle = self._pose(molecule, random), random.uniform(0, 2 * np.pi)
            other[:, 2] -= random.uniform(0, 0.15)
            path = np.arange(2 * width, 0, -0.2)[:, None] * [np.cos(angle), np.sin(angle), 0]
            gaps = KDTree(positions).query(other + path[:, None])[0].min(1)
            clear = np.cumprod(gaps > random.uniform(2.4, 3.4)).sum()
            positions = np.concatenate([positions, other + path[max(clear - 1, 0)]])
        copies = len(positions) // len(molecule.numbers)
        near = (np.abs(positions[:, :2] - width / 2) < width / 2 + 3.5).all(1)  # the others change nothing
        return Geometry(
            positions[near], np.tile(molecule.numbers, copies)[near], np.tile(molecule.charges, copies)[near]
        )

    def _pose(self, molecule: Geometry, random: np.random.Generator) -> NDArray[np.float64]:
        positions = molecule.positions
        if not self.settings.keep_orientation:
            positions = lay_flat(positions, molecule.numbers)
            side = Rotation.from_euler("x", np.pi * random.integers(2))
            tilt = [random.uniform(0, 360), random.uniform(0, MAX_TILT_DEGREES)]
            if self.settings.varied:  # a large molecule lies flatter
                tilt[1] *= min(1, 8 / np.ptp(positions, axis=0).max()) ** 2
                positions = _bent(positions, random)
            positions = (Rotation.from_euler("zx", tilt, degrees=True) * side).apply(positions)
        positions = Rotation.from_euler("z", random.uniform(0, 2 * np.pi)).apply(positions)
        low, high = positions.min(0), positions.max(0)
        # A large molecule is shifted less, so that it stays on the image.
        room = np.clip((self.settings.width - (high - low)[:2]) / 2 - MAX_PROBE_OFFSET, 0, MAX_SHIFT)
        centre = self.settings.width / 2 + random.uniform(-room, room)
        return positions + np.append(centre - (low + high)[:2] / 2, -high[2])


def _bent(flat: NDArray[np.float64], random: np.random.Generator) -> NDArray[np.float64]:
    """As a surface bends a molecule: its rim up or down, and each atom a little by itself."""
    outwards = flat[:, :2] / np.maximum(np.abs(flat[:, :2]).max(0), 3)
    lift = outwards**2 @ random.normal(0, 0.12, 2) + random.normal(0, 0.03, len(flat))
    return flat + random.random() * lift[:, None] * [0, 0, 1]


def _with_holes(sample: Geometry, charge: float) -> Geometry:
    """With some of each Cl's and Br's charge moved out along its bond, as further atoms."""
    halogens = np.isin(sample.numbers, list(_OVERSIZE))
    if not halogens.any() or len(halogens) == 1:
        return sample
    places = sample.positions[halogens]
    lengths, partners = KDTree(sample.positions).query(places, [2])
    holes = places + _HOLE_REACH * (places - sample.positions[partners[:, 0]]) / lengths
    return Geometry(
        np.concatenate([sample.positions, holes]),
        np.append(sample.numbers, [1] * len(holes)),
        np.append(sample.charges - charge * halogens, [charge] * len(holes)),
    )
