"""One simulated AFM stack of one molecule in a random pose, by the probe-particle model of ppafm."""

import logging
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ..errors import InputError
from .molecules import Geometry, lay_flat

HEIGHT_STEP = 0.1  # angstrom
AMPLITUDE_STEPS = 10
PROBE = 8  # the oxygen of a CO tip
PROBE_LENGTH = 3.0
APEX_GAP, APEX_JITTER = 5.8, 0.1  # from the highest van der Waals sphere to where the apex starts
MAX_PROBE_OFFSET = 0.3
MAX_TILT_DEGREES = 5.0
MAX_SHIFT = 1.5
MAX_WIDTH, MAX_SLICES = 128.0, 20
_BENDING = 2.5  # how far the probe may swing out of the scan window
_APEX = 10.0  # the molecule is moved, not the tip, so that one force grid serves every sample


@dataclass(frozen=True)
class ScanSettings:
    size: int = 64
    pixel_size: float = 0.25
    slices: int = 10
    keep_orientation: bool = False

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
        heights = settings.slices + AMPLITUDE_STEPS - 1
        # The force grid covers only where the probe can get to: a fifth of ppafm's own, which is most of the time.
        # Its side is a multiple of 8 points: ppafm writes past the end of a grid whose size is no multiple of 32.
        side, depth = 0.8 * np.ceil((settings.width + 2 * _BENDING) / 0.8), np.ceil(heights * HEIGHT_STEP + 2)
        corner = [-_BENDING, -_BENDING, _APEX - PROBE_LENGTH - heights * HEIGHT_STEP - 0.6]
        self._afm = AFMulator(
            pixPerAngstrome=10,
            lvec=np.vstack([corner, np.diag([side, side, depth])]),
            scan_dim=(settings.size, settings.size, heights),
            scan_window=((0.0, 0.0, _APEX - heights * HEIGHT_STEP), (settings.width, settings.width, _APEX)),
            iZPP=PROBE,
            Qs=[-5, 10, -5, 0],
            QZs=[0.1, 0, -0.1, 0],
            df_steps=AMPLITUDE_STEPS,
            tipR0=[0.0, 0.0, PROBE_LENGTH],
            npbc=(0, 0, 0),
        )

    def scan(self, molecule: Geometry, random: np.random.Generator) -> Scan:
        positions = self._pose(molecule, random)
        radii = np.array([self._afm.typeParams[number - 1][0] for number in molecule.numbers])
        apex = (positions[:, 2] + radii).max() + APEX_GAP + random.uniform(-APEX_JITTER, APEX_JITTER)
        angle, reach = random.uniform(0, 2 * np.pi), MAX_PROBE_OFFSET * np.sqrt(random.random())
        offset = reach * np.array([np.cos(angle), np.sin(angle)])
        self._afm.tipR0 = [*offset, PROBE_LENGTH]
        stack = self._afm(positions + np.array([0, 0, _APEX - apex]), molecule.numbers, molecule.charges)

        # A probe that rests off its axis shifts the whole image. The labels follow, to sit on what it shows.
        positions[:, :2] -= offset
        farthest = apex - (AMPLITUDE_STEPS - 1) * HEIGHT_STEP / 2
        nearest, width = farthest - (self.settings.slices - 1) * HEIGHT_STEP, self.settings.width
        window = np.array([[0, 0, farthest], [width, width, nearest]], np.float32)
        return Scan(stack, np.column_stack([positions, molecule.charges, molecule.numbers]).astype(np.float32), window)

    def _pose(self, molecule: Geometry, random: np.random.Generator) -> NDArray[np.float64]:
        positions = molecule.positions
        if not self.settings.keep_orientation:
            side = Rotation.from_euler("x", np.pi * random.integers(2))
            tilt = [random.uniform(0, 360), random.uniform(0, MAX_TILT_DEGREES)]
            positions = (Rotation.from_euler("zx", tilt, degrees=True) * side).apply(
                lay_flat(positions, molecule.numbers)
            )
        positions = Rotation.from_euler("z", random.uniform(0, 2 * np.pi)).apply(positions)
        low, high = positions.min(0), positions.max(0)
        # A large molecule is shifted less, so that it stays on the image.
        room = np.clip((self.settings.width - (high - low)[:2]) / 2 - MAX_PROBE_OFFSET, 0, MAX_SHIFT)
        centre = self.settings.width / 2 + random.uniform(-room, room)
        return positions + np.append(centre - (low + high)[:2] / 2, -high[2])
