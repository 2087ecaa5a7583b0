"""What the fit may vary, and how far. Lengths are in angstrom, and angles in radians."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Values = dict[str, float]


class Range(NamedTuple):
    """The limits of a parameter. The fit starts in their middle, and prefers to stay near it."""

    low: float
    high: float


# These change the sites. docs/reference/simulator.md has what measured scans gave for them.
SAMPLE_RANGES = {
    "shear": Range(-0.15, 0.15),
    "tilt_x": Range(-0.6, 0.6),
    "tilt_y": Range(-0.6, 0.6),
    "bend_x": Range(-0.6, 0.6),
    "bend_y": Range(-0.4, 0.4),
    "bend_xy": Range(-0.4, 0.4),
    "bond_share": Range(0.0, 0.8),
    "charge_factor": Range(-1.5, 4.0),
    "probe_radius_change": Range(-1.2, 0.3),
    "radius_H": Range(-0.6, 0.4),
}
TWIST_RANGE = Range(-0.7, 0.7)
OXYGEN_RANGES = {"oxygen_sink": Range(-0.2, 0.6)}
METAL_RANGES = {"metal_sink": Range(-0.2, 1.4)}
HALOGEN_RANGES = {
    "halogen_width": Range(0.0, 0.7),
    "hole_charge": Range(-0.05, 0.25),
    "halogen_shrink": Range(-0.4, 2.0),
}
RADIUS_RANGE = Range(-0.12, 0.12)  # of the change to any other element's radius

# These change the probe's springs.
SPRING_RANGES = {"log_stiffness_factor": Range(-1.0, 2.0), "offset_x": Range(-1.2, 1.2), "offset_y": Range(-1.2, 1.2)}

# These change only how the forces become images.
IMAGE_RANGES = {
    "amplitude": Range(0.4, 1.8),
    "halo": Range(-0.4, 1.0),
    "log_step_factor": Range(-1.1, 0.9),
    "scale_x": Range(0.85, 1.15),
    "scale_y": Range(0.85, 1.15),
    "blur": Range(0.0, 0.45),
}
SLICE_RANGES = {"shift_x": Range(-1.5, 1.5), "shift_y": Range(-1.5, 1.5), "shift_z": Range(-0.15, 0.15)}

# While poses are still being compared, parameters whose names begin so stay as they are. That halves the time.
FINE_DETAILS = ("radius_", "shear", "bend_xy", "bond_share", "charge_factor", "halogen_width", "hole_charge")

# These have no limits. Each has the size of a typical step.
POSE_STEPS = {"angle": 0.3, "x": 1.5, "y": 1.5, "height": 0.5}


class ParameterSpace:
    """Maps the unbounded vector that the optimizer varies to named values within their ranges."""

    def __init__(self, ranges: dict[str, Range]) -> None:
        self.names = [*POSE_STEPS, *ranges]
        self.is_bounded = np.arange(len(self.names)) >= len(POSE_STEPS)
        self._middles = np.array([0.0] * len(POSE_STEPS) + [(low + high) / 2 for low, high in ranges.values()])
        self._scales = np.array([*POSE_STEPS.values(), *((high - low) / 2 for low, high in ranges.values())])

    def to_values(self, vector: NDArray[np.float64]) -> Values:
        """Return the value of each parameter."""
        values = self._middles + self._scales * np.where(self.is_bounded, np.tanh(vector), vector)
        return dict(zip(self.names, values.tolist(), strict=True))

    def to_vector(self, values: Values) -> NDArray[np.float64]:
        """Return the vector of `values`. A parameter that they lack is in the middle of its range."""
        given = np.array([values.get(name, middle) for name, middle in zip(self.names, self._middles, strict=True)])
        scaled = (given - self._middles) / self._scales
        return np.where(self.is_bounded, np.arctanh(scaled.clip(-0.9999, 0.9999)), scaled)

    def slopes(self, vector: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the derivative of each value by its element of the vector."""
        return self._scales * np.where(self.is_bounded, 1 - np.tanh(vector) ** 2, 1)
