"""Where an image or a volume lies in the world, at any angle.

There are three frames. Pixels are (x, y[, z]) = (column, row[, slice]), with whole numbers at their centres.
The image frame is pixels times the spacing: it has the image's axes and true lengths. The world is the file's own.
"""

from dataclasses import dataclass, replace

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.coordinates import crs as geography
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms

PIXEL = "pixel"
METRES_PER_UNIT = {"m": 1.0, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}  # the metres in each unit that can be converted
_PIXEL_DECIMALS = 3  # written coordinates are rounded to about a thousandth of a pixel


@dataclass(frozen=True, eq=False)
class Affine:
    """The map from an image's pixels to the world, for D = 2 or 3 axes."""

    matrix: Floats  # (D, D + 1): the linear part, then the translation
    spacing: Floats  # (D,) from one pixel to the next, in `unit`
    unit: str = PIXEL  # of lengths. With a CRS it is the metre, whatever the coordinates are in
    crs: str | None = None

    @classmethod
    def identity(cls, axes: int) -> Affine:
        """Return the identity, for an image that has only its pixels as coordinates."""
        return cls.from_spacing(np.ones(axes), PIXEL)

    @classmethod
    def from_spacing(cls, spacing: Floats, unit: str) -> Affine:
        """Return a pure scaling by the pixel size `spacing` (D,)."""
        return cls.from_matrix(np.eye(len(spacing), len(spacing) + 1) * spacing[:, None], unit)

    @classmethod
    def from_matrix(cls, matrix: Floats, unit: str) -> Affine:
        """Return the map of a (D, D + 1) matrix whose world coordinates are in `unit`."""
        return cls(matrix, norms(matrix[:, :-1].T), unit)

    @classmethod
    def from_georeference(cls, matrix: Floats, crs: str, centre: Floats) -> Affine:
        """Return the map of a (2, 3) matrix into a CRS, with the spacing in metres at the pixel `centre` (x, y)."""
        pixels = centre + np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
        world = pixels @ matrix[:, :2].T + matrix[:, 2]
        return cls(matrix, geography.metres_between(crs, world[[0, 0]], world[1:]), "m", crs)

    @property
    def is_unset(self) -> bool:
        """Whether it is in pixels, or is the identity that many programs give a mask in place of its image's affine."""
        return self.unit == PIXEL or np.allclose(np.abs(self.matrix), np.eye(*self.matrix.shape))

    @property
    def pixel_size(self) -> float | None:
        """The median side of a pixel in `unit`; None if that unit is the pixel."""
        return None if self.unit == PIXEL else float(f"{np.median(self.spacing):.6g}")

    def to_world(self, pixels: Floats) -> Floats:
        """Map points (..., D) from pixels to the world."""
        return pixels @ self.matrix[:, :-1].T + self.matrix[:, -1]

    def to_pixels(self, world: Floats) -> Floats:
        """Map points (..., D) from the world to pixels."""
        return (world - self.matrix[:, -1]) @ np.linalg.inv(self.matrix[:, :-1]).T

    def map_from_image_frame(self, graph: Graph, *, in_pixels: bool = False) -> Graph:
        """Map a graph from the image frame to the world or to pixels, rounded and with its edges' lengths set."""
        if in_pixels:
            graph = graph.map_points(lambda points: points / self.spacing, 1 / float(np.median(self.spacing)))
            return self.identity(len(self.spacing)).map_from_image_frame(graph)
        graph = replace(graph, lengths=graph.polylines.lengths)
        decimals = _PIXEL_DECIMALS - int(np.floor(np.log10(norms(self.matrix[:, :-1].T).min())))
        graph = graph.map_points(lambda points: self.to_world(points / self.spacing)).round_points(decimals)
        return graph.with_attributes(unit=self.unit, crs=self.crs, pixel_size=self.pixel_size)

    def map_to_image_frame(self, graph: Graph) -> Graph:
        """Map a graph from its own coordinates to the image frame. One without unit and CRS is in this world's."""
        unit = graph.attributes.get("unit")
        if unit == PIXEL:
            return graph.map_points(lambda points: points * self.spacing, float(np.median(self.spacing)))
        if graph.attributes.get("crs") and self.crs:
            graph = geography.reproject_graph(graph, self.crs)
        elif unit in METRES_PER_UNIT and self.unit in METRES_PER_UNIT:
            factor = METRES_PER_UNIT[unit] / METRES_PER_UNIT[self.unit]
            graph = graph.map_points(lambda points: points * factor, factor)
        return graph.map_points(lambda points: self.to_pixels(points) * self.spacing)
