"""Where an image or a volume lies in the world, at any angle."""

from dataclasses import dataclass, replace

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.coordinates import crs as geography
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms

PIXEL = "pixel"
METRES = {"m": 1.0, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}  # in each unit that can be converted


@dataclass(frozen=True, eq=False)
class Affine:
    """Pixels are (x, y[, z]) = (column, row[, slice]), and whole at their centres."""

    affine: Floats  # (D, D + 1): from pixels to the world's coordinates
    spacing: Floats  # (D,) from one pixel to the next, in `unit`
    unit: str = PIXEL  # of lengths. With a CRS it is the metre, whatever the coordinates are in
    crs: str | None = None

    @classmethod
    def of_pixels(cls, axes: int) -> Affine:
        return cls.of_steps(np.ones(axes), PIXEL)

    @classmethod
    def of_steps(cls, steps: Floats, unit: str) -> Affine:
        return cls.of_affine(np.eye(len(steps), len(steps) + 1) * steps[:, None], unit)

    @classmethod
    def of_affine(cls, affine: Floats, unit: str) -> Affine:
        return cls(affine, norms(affine[:, :-1].T), unit)

    @classmethod
    def on_earth(cls, affine: Floats, crs: str, middle: Floats) -> Affine:
        """The spacing is measured on the ground, at the pixel `middle`."""
        here, *beside = (middle + np.eye(3, 2, -1)) @ affine[:, :2].T + affine[:, 2]
        return cls(affine, geography.metres_between(crs, np.array([here, here]), np.array(beside)), "m", crs)

    @property
    def is_unset(self) -> bool:
        """In pixels, or with the identity that many programs give a mask in place of its image's affine."""
        return self.unit == PIXEL or np.allclose(np.abs(self.affine), np.eye(*self.affine.shape))

    @property
    def pixel_size(self) -> float | None:
        """A typical side of a pixel in `unit`, unless that is the pixel."""
        return None if self.unit == PIXEL else float(f"{np.median(self.spacing):.6g}")

    def to_world(self, pixels: Floats) -> Floats:
        return pixels @ self.affine[:, :-1].T + self.affine[:, -1]

    def to_pixels(self, world: Floats) -> Floats:
        return (world - self.affine[:, -1]) @ np.linalg.inv(self.affine[:, :-1]).T

    def placed(self, graph: Graph, *, in_pixels: bool = False) -> Graph:
        """From pixels times `spacing` to the world or to pixels, with lengths, and to a thousandth of a pixel."""
        if in_pixels:
            pixels = graph.mapped(lambda points: points / self.spacing, 1 / float(np.median(self.spacing)))
            return self.of_pixels(len(self.spacing)).placed(pixels)
        measured = replace(graph, lengths=graph.polylines.lengths)
        decimals = 3 - int(np.floor(np.log10(norms(self.affine[:, :-1].T).min())))
        world = measured.mapped(lambda points: self.to_world(points / self.spacing)).rounded(decimals)
        return world.described(unit=self.unit, crs=self.crs, pixel_size=self.pixel_size)

    def located(self, graph: Graph) -> Graph:
        """From its own coordinates to pixels times `spacing`. A graph that names no frame is in this one."""
        unit, crs = graph.attributes.get("unit"), graph.attributes.get("crs")
        if unit == PIXEL:
            return graph.mapped(lambda points: points * self.spacing, float(np.median(self.spacing)))
        if crs and self.crs:
            graph = geography.reprojected(graph, self.crs)
        elif unit in METRES and self.unit in METRES:
            factor = METRES[unit] / METRES[self.unit]
            graph = graph.mapped(lambda points: points * factor, factor)
        return graph.mapped(lambda points: self.to_pixels(points) * self.spacing)
