"""Stacks from ppafm, the reference implementation of the probe-particle model. It needs an OpenCL driver."""

import warnings

import numpy as np

APEX = 10.0  # the molecule is moved, not the tip, so that one force grid serves every sample
SWING = 2.5  # how far the probe may bend out of the scan window


class Ppafm:
    """Its AFMulator, with a force grid that covers only where the probe can get to: a fifth of its default one."""

    def __init__(self, tip, size=64, pixel_size=0.25, slices=10):
        warnings.filterwarnings("ignore", module="pyopencl|ppafm")
        from ppafm.ocl.AFMulator import AFMulator

        self.steps = round(tip.amplitude / 0.1)
        self.offset = np.array([*tip.offset, 0])
        heights, width = slices + self.steps - 1, (size - 1) * pixel_size
        side = 0.8 * np.ceil((width + 2 * SWING) / 0.8)  # ppafm writes past the end of a grid of another size
        charges = 100 * tip.charge * np.array([1, -2, 1, 0]) if tip.is_quadrupole else [tip.charge, 0, 0, 0]
        self.simulator = AFMulator(
            pixPerAngstrome=10,
            lvec=np.vstack(
                [[-SWING, -SWING, APEX - 3.6 - heights / 10], np.diag([side, side, np.ceil(heights / 10 + 2)])]
            ),
            scan_dim=(size, size, heights),
            scan_window=((0, 0, APEX - heights / 10), (width, width, APEX)),
            iZPP=tip.probe,
            Qs=list(charges),
            QZs=[0.1, 0, -0.1, 0] if tip.is_quadrupole else [0, 0, 0, 0],
            df_steps=self.steps,
            tipR0=[*tip.offset, 3.0],
            tipStiffness=[tip.stiffness, tip.stiffness, 0, 30],
            npbc=(0, 0, 0),
        )

    def scan(self, positions, numbers, charges, farthest):
        """Return (heights, x, y) in Hz, 0.1 angstrom apart, from the apex's mean height `farthest` down."""
        lift = APEX - farthest - (self.steps - 1) / 20
        return np.moveaxis(self.simulator(positions + self.offset + [0, 0, lift], numbers, charges), -1, 0)
