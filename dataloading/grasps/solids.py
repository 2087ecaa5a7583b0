"""The collision shapes of a robot hand, as capsules and convex hulls. Lengths are in metres."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from unraster.array_types import Floats

_MAX_PLANES = 48
_CUBE_CORNERS = np.array(list(product((-1, 1), repeat=3)))
_CIRCLE = [(point.real, point.imag) for point in np.exp(2j * np.pi * np.arange(16) / 16)]


class Solid(NamedTuple):
    """A capsule or a convex hull, in the frame of its link."""

    link: str
    points: Floats  # (N, 3): a capsule's two ends, or the corners of a hull
    radius: float  # a capsule's; 0 for a hull

    @property
    def centre(self) -> Floats:
        """The (3,) centre of the bounding box."""
        return (self.points.min(0) + self.points.max(0)) / 2

    @property
    def half_sizes(self) -> Floats:
        """The (3,) half sides of the bounding box."""
        return np.ptp(self.points, axis=0) / 2 + self.radius

    @property
    def bounding_radius(self) -> float:
        """The radius of the smallest ball around `centre` that holds the solid."""
        return np.linalg.norm(self.points - self.centre, axis=1).max() + self.radius

    def face_planes(self) -> Floats:
        """Return the (F, 4) outward normal and offset of a hull's faces, or one row of zeros for a capsule.

        Of a fine mesh, the faces that differ most are kept, which rounds it outwards.
        """
        if self.radius:
            return np.zeros((1, 4))
        faces = np.unique(ConvexHull(self.points).equations.round(6), axis=0)
        normals = faces[:, :3]
        kept = [0]
        while len(kept) < min(len(faces), _MAX_PLANES):
            kept.append(int((normals @ normals[kept].T).max(1).argmin()))
        return faces[kept]


def make_solid(link: str, kind: str, size: Floats, rotation: Rotation, position: Floats) -> Solid:
    """Turn a URDF or MJCF shape into a solid, or raise ValueError for an unknown `kind`.

    `size` is a mesh's vertices, half the sides of a box or axes of an ellipsoid, or else a radius and half a length.
    """
    radius = float(size[0]) if kind in ("capsule", "sphere") else 0.0
    points: Floats
    match kind:
        case "sphere":
            points = np.zeros((2, 3))
        case "capsule":
            points = np.array([[0, 0, -1], [0, 0, 1]]) * size[1]
        case "cylinder":
            points = np.array([[size[0] * x, size[0] * y, z * size[1]] for x, y in _CIRCLE for z in (-1, 1)])
        case "ellipsoid":
            points = size * np.array([[x * width, y * width, z] for x, y in _CIRCLE for width, z in _CIRCLE])
        case "box":
            points = size * _CUBE_CORNERS
        case "mesh":
            points = size
        case _:
            raise ValueError(f"{link} has a {kind}, which is no solid")
    return Solid(link, rotation.apply(points) + position, radius)


def sample_surfaces(solids: Sequence[Solid], count: int) -> list[tuple[str, Floats]]:
    """Return `count` points on the solids, shared by area, as pairs of a link and (N, 3) points. The seed is fixed."""
    import trimesh

    sphere = trimesh.creation.icosphere(2).vertices
    hulls = [
        trimesh.convex.convex_hull((points[:, None] + radius * sphere).reshape(-1, 3) if radius else points)
        for _, points, radius in solids
    ]
    areas = [hull.area for hull in hulls]
    counts = np.diff(np.round(count * np.cumsum([0, *areas]) / sum(areas)))
    return [
        (solid.link, trimesh.sample.sample_surface(hull, int(num_points), seed=0)[0])
        for solid, hull, num_points in zip(solids, hulls, counts, strict=True)
        if num_points
    ]
