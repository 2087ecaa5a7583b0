"""A robot hand as capsules and convex solids on a kinematic chain: where its surface is, and what lies inside it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.spatial import ConvexHull
from torch import Tensor, nn

from unraster.array_types import Floats

_MOST_PLANES, _DENSE_POINTS = 48, 2048
_HANDS_AT_ONCE = 8  # on a CPU, so that their distances stay in its cache


class Solid(NamedTuple):
    link: str
    points: Floats  # in the link's frame: a capsule's two ends, or the corners of a convex hull
    radius: float  # a capsule's; 0 for a hull


class Grasps(NamedTuple):
    """With any leading axes. A point of the hand is at `rotation` @ point + `translation`."""

    translation: Tensor  # (..., 3) metres
    rotation: Tensor  # (..., 3, 3)
    joints: Tensor  # (..., J) from 0 to 1 over each joint's range

    def at(self, index: Any) -> Grasps:
        return Grasps(*(part[index] for part in self))


class Marks(nn.Module):
    """Points that are fixed to links."""

    links: Tensor
    weights: Tensor

    def __init__(self, links: Sequence[int], points: Floats, frames: int) -> None:
        super().__init__()
        self.register_buffer("links", torch.tensor(links))
        # As one matrix over all frames, posing is a single product with no gather to differentiate.
        weights = torch.zeros(len(links), frames, 4)
        weights[range(len(links)), self.links] = torch.tensor(np.c_[points, np.ones(len(points))]).float()
        self.register_buffer("weights", weights.flatten(1).T.contiguous())

    def forward(self, frames: Tensor) -> Tensor:
        """(G, N, 3) from what `Hand.pose` gives."""
        return (frames.flatten(2) @ self.weights).mT


class Hand(nn.Module):
    """It has no parameters. G counts posed hands."""

    low: Tensor
    high: Tensor
    solid_links: Tensor
    ends: Tensor
    radii: Tensor
    planes: Tensor
    bounds: Tensor
    slabs: Tensor

    def __init__(
        self,
        chain: Any,
        solids: Sequence[Solid],
        surface_points: int,
        contacts: Mapping[str, Floats] | None,
        keys: Mapping[str, Floats] | None,
    ) -> None:
        super().__init__()
        self._chain, self.joint_names, self.solids = chain, chain.get_joint_parameter_names(), solids

        def marks(points: Sequence[tuple[str, Floats]]) -> Marks:
            links = [chain.frame_to_idx[link] for link, some in points for _ in some]
            return Marks(links, np.concatenate([some for _, some in points]), len(chain.frame_to_idx))

        centres = [(solid.points.min(0) + solid.points.max(0)) / 2 for solid in solids]
        reaches = [
            np.linalg.norm(solid.points - centre, axis=1).max() + solid.radius
            for solid, centre in zip(solids, centres, strict=True)
        ]
        self.centres = marks([(solid.link, centre[None]) for solid, centre in zip(solids, centres, strict=True)])
        boxes = [np.ptp(solid.points, axis=0) / 2 + solid.radius for solid in solids]
        self.thinnest = marks(
            [
                (solid.link, centre + np.eye(3)[[box.argmin()]])
                for solid, centre, box in zip(solids, centres, boxes, strict=True)
            ]
        )
        self.surface, self.dense = (marks(_surface(solids, count)) for count in (surface_points, _DENSE_POINTS))
        self.contacts = marks(list(contacts.items())) if contacts else self.surface
        # Without a file: the middle of each link's largest solid, if it is slim enough to be part of a finger.
        largest = {
            solids[each].link: centres[each][None] for each in np.argsort(reaches) if 0.005 < reaches[each] < 0.04
        }
        self.keys = marks(list((keys or largest or {solids[0].link: centres[0][None]}).items()))
        planes = [_planes(solid.points) if not solid.radius else np.zeros((1, 4)) for solid in solids]
        buffers = {
            "low": chain.low,
            "high": chain.high,
            "ends": np.array([solid.points[:2] for solid in solids]),
            "radii": [solid.radius for solid in solids],
            "planes": np.array([np.resize(each, (max(map(len, planes)), 4)) for each in planes]),
            "bounds": reaches,
            "slabs": [box.min() for box in boxes],
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.as_tensor(values).float())
        self.register_buffer("solid_links", self.centres.links)

    def pose(self, grasps: Grasps) -> Tensor:
        """(G, 3, frames, 4): each link's frame, as the first three rows of its matrix."""
        local = self._chain.forward_kinematics_tensor(torch.lerp(self.low, self.high, grasps.joints))
        whole = torch.cat([grasps.rotation, grasps.translation[:, :, None]], 2)
        return (whole @ local.permute(1, 2, 0, 3).flatten(2)).unflatten(2, (-1, 4))

    def depths(self, frames: Tensor, clouds: Tensor) -> Tensor:
        """(G, P): how deep each point of (G, P, 3) lies inside its hand; 0 outside."""
        with torch.no_grad():  # few points are inside, so only those are worked out with a gradient
            near = self._near(frames, clouds)
            hands, _, points = inside = near[:, self._depth(frames, clouds, *near) > 0]
        depths = self._depth(frames, clouds, *inside)
        flat = depths.new_zeros(clouds.shape[:2].numel()).scatter_reduce(
            0, hands * clouds.shape[1] + points, depths, "amax"
        )
        return flat.view(clouds.shape[:2])

    def _near(self, frames: Tensor, clouds: Tensor) -> Tensor:
        """(3, N) hands, solids and points, where the point is in the solid's bounding ball and thinnest slab."""
        centres, columns = self.centres(frames), clouds.mT.contiguous()
        lifted = torch.cat([columns, columns.square().sum(1, keepdim=True), torch.ones_like(columns[:, :1])], 1)
        across, ones = (self.thinnest(frames) - centres) / self.slabs[:, None], torch.ones_like(centres[..., :1])
        ball = torch.cat([-2 * centres, ones, centres.square().sum(2, keepdim=True)], 2) / self.bounds.square()[:, None]
        slab = torch.cat([across, 0 * ones, -(across * centres).sum(2, keepdim=True)], 2)
        found, size = [], _HANDS_AT_ONCE if clouds.is_cpu else len(clouds)
        for first in range(0, len(clouds), size):
            some = slice(first, first + size)
            found.append(((slab[some] @ lifted[some]).abs_().clamp_(min=ball[some] @ lifted[some]) < 1).nonzero())
            found[-1][:, 0] += first
        return torch.cat(found).T

    def _depth(self, frames: Tensor, clouds: Tensor, hands: Tensor, solids: Tensor, points: Tensor) -> Tensor:
        # index_select, because the gradient of plain indexing is added up in any order on several threads.
        own = frames.transpose(1, 2).flatten(0, 1).index_select(0, hands * frames.shape[2] + self.solid_links[solids])
        local = ((clouds[hands, points] - own[..., 3])[..., None] * own[..., :3]).sum(1)
        (start, end), radii, planes = self.ends[solids].unbind(1), self.radii[solids], self.planes[solids]
        along = ((local - start) * (end - start)).sum(1) / (end - start).square().sum(1).clamp(min=1e-12)
        capsule = radii - (local - torch.lerp(start, end, along.clamp(0, 1)[:, None])).norm(dim=1)
        hull = -((planes[..., :3] * local[:, None]).sum(2) + planes[..., 3]).amax(1)
        return torch.where(radii > 0, capsule, hull)


def _planes(points: Floats) -> Floats:
    """(normal, offset) of a hull's faces. Of a fine mesh, those are kept that differ most, which rounds it outwards."""
    faces = np.unique(ConvexHull(points).equations.round(6), axis=0)
    kept = [0]
    while len(kept) < min(len(faces), _MOST_PLANES):
        kept.append(int((faces[:, :3] @ faces[kept, :3].T).max(1).argmin()))
    return faces[kept]


def _surface(solids: Sequence[Solid], count: int) -> list[tuple[str, Floats]]:
    """Points shared among the solids by their area, the same each time."""
    import trimesh

    ball = trimesh.creation.icosphere(2).vertices
    hulls = [
        trimesh.convex.convex_hull(
            (each.points[:, None] + each.radius * ball).reshape(-1, 3) if each.radius else each.points
        )
        for each in solids
    ]
    shares = np.diff(
        np.round(count * np.cumsum([0, *(hull.area for hull in hulls)]) / sum(hull.area for hull in hulls))
    )
    return [
        (solid.link, trimesh.sample.sample_surface(hull, int(share), seed=0)[0])
        for solid, hull, share in zip(solids, hulls, shares, strict=True)
        if share
    ]
