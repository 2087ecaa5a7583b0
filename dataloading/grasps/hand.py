"""A differentiable robot hand: forward kinematics, points on its links, and how deep other points lie inside it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unraster.array_types import Floats
from unraster.dataloading.grasps.solids import Solid, sample_surfaces

_DENSE_POINTS = 2048
_MIN_FINGER_RADIUS, _MAX_FINGER_RADIUS = 0.005, 0.04  # metres: the bounding radius of a solid that is part of a finger
_CPU_CHUNK = 8  # hands at once, so that their distances stay in the CPU's cache


class Grasps(NamedTuple):
    """Poses of a hand of J joints, in float32. A point of the hand is at `rotation @ point + translation`."""

    translation: Tensor  # (..., 3) metres
    rotation: Tensor  # (..., 3, 3)
    joints: Tensor  # (..., J), from 0 at a joint's lower limit to 1 at its upper limit

    @classmethod
    def from_numpy(cls, translation: Floats, rotation: Floats, joints: Floats) -> Grasps:
        """Convert arrays of any floating-point type."""
        return cls(*(torch.from_numpy(array).float() for array in (translation, rotation, joints)))

    def select(self, index: Any) -> Grasps:
        """Index the leading axes of all fields."""
        return Grasps(*(field[index] for field in self))


class LinkPoints(nn.Module):
    """N points that are fixed to links, given as pairs of a link's name and points in its frame."""

    link_ids: Tensor  # (N,)
    weights: Tensor  # (links * 4, N)

    def __init__(self, chain: Any, points_by_link: Iterable[tuple[str, Floats]]) -> None:
        super().__init__()
        pairs = [(chain.frame_to_idx[link], point) for link, points in points_by_link for point in points]
        self.register_buffer("link_ids", torch.tensor([link_id for link_id, _ in pairs]))
        homogeneous = np.array([[*point, 1] for _, point in pairs])
        # With one matrix over all links, posing is a single product with no gather to differentiate.
        weights = torch.zeros(len(pairs), len(chain.frame_to_idx), 4)
        weights[range(len(pairs)), self.link_ids] = torch.from_numpy(homogeneous).float()
        self.register_buffer("weights", weights.flatten(1).T.contiguous())

    def forward(self, frames: Tensor) -> Tensor:
        """Return the (G, N, 3) points in metres, for the frames that `Hand.pose` gives."""
        return (frames.flatten(2) @ self.weights).mT


class Hand(nn.Module):
    """S solids on a pytorch-kinematics chain of J joints. It has no parameters. G counts posed hands.

    These `LinkPoints` give points of a posed hand: `surface_points`, `contact_points` and `key_points` for the losses,
    `dense_points` on the surface for scores and pictures, and `solid_centres`.
    """

    low: Tensor  # (J,) joint limits
    high: Tensor
    capsule_ends: Tensor  # (S, 2, 3)
    capsule_radii: Tensor  # (S,); 0 for a hull
    hull_planes: Tensor  # (S, F, 4)
    bounding_radii: Tensor  # (S,)
    half_thicknesses: Tensor  # (S,), along each solid's thinnest axis

    def __init__(
        self,
        chain: Any,
        solids: Sequence[Solid],
        num_surface_points: int,
        contact_points: Mapping[str, Floats] | None,
        key_points: Mapping[str, Floats] | None,
    ) -> None:
        super().__init__()
        self._chain = chain
        self.joint_names: list[str] = chain.get_joint_parameter_names()
        self.surface_points = LinkPoints(chain, sample_surfaces(solids, num_surface_points))
        self.dense_points = LinkPoints(chain, sample_surfaces(solids, _DENSE_POINTS))
        self.contact_points = LinkPoints(chain, contact_points.items()) if contact_points else self.surface_points
        self.key_points = LinkPoints(chain, (key_points or _default_key_points(solids)).items())
        self.solid_centres = LinkPoints(chain, [(solid.link, solid.centre[None]) for solid in solids])
        self._thin_axis_tips = LinkPoints(
            chain, [(solid.link, solid.centre + np.eye(3)[[solid.half_sizes.argmin()]]) for solid in solids]
        )
        planes = [solid.face_planes() for solid in solids]
        max_faces = max(map(len, planes))
        buffers = {
            "low": chain.low,
            "high": chain.high,
            "capsule_ends": np.array([solid.points[:2] for solid in solids]),
            "capsule_radii": [solid.radius for solid in solids],
            "hull_planes": np.array([np.resize(faces, (max_faces, 4)) for faces in planes]),
            "bounding_radii": [solid.bounding_radius for solid in solids],
            "half_thicknesses": [solid.half_sizes.min() for solid in solids],
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.as_tensor(values).float())

    def joint_limits(self) -> Floats:
        """Return the (2, J) lower and upper limits of the joints, in radians or metres."""
        return torch.stack([self.low, self.high]).cpu().numpy()

    def pose(self, grasps: Grasps) -> Tensor:
        """Return the frames of (G,) grasps as (G, 3, links, 4): the first three rows of each link's matrix."""
        in_hand = self._chain.forward_kinematics_tensor(torch.lerp(self.low, self.high, grasps.joints))
        hand_to_world = torch.cat([grasps.rotation, grasps.translation[:, :, None]], 2)
        return (hand_to_world @ in_hand.permute(1, 2, 0, 3).flatten(2)).unflatten(2, (-1, 4))

    def penetration_depths(self, frames: Tensor, clouds: Tensor) -> Tensor:
        """Return how deep each point of (G, P, 3) clouds lies inside its hand, as (G, P) metres. Outside, it is 0."""
        with torch.no_grad():  # few points are inside, so only those are worked out with a gradient
            candidates = self._find_candidates(frames, clouds)
            hand_ids, solid_ids, point_ids = candidates[:, self._signed_depths(frames, clouds, *candidates) > 0]
        depths = self._signed_depths(frames, clouds, hand_ids, solid_ids, point_ids)
        num_hands, num_points, _ = clouds.shape
        flat_ids = hand_ids * num_points + point_ids
        return depths.new_zeros(num_hands * num_points).scatter_reduce(0, flat_ids, depths, "amax").view(-1, num_points)

    def _find_candidates(self, frames: Tensor, clouds: Tensor) -> Tensor:
        """Return (3, N) ids of a hand, a solid and a point that is in the solid's bounding ball and thinnest slab."""
        # Both tests are linear in (x, y, z, |p|^2, 1), and so are matrix products that give less than 1 inside.
        xyz = clouds.mT.contiguous()
        lifted = torch.cat([xyz, xyz.square().sum(1, keepdim=True), torch.ones_like(xyz[:, :1])], 1)
        centres = self.solid_centres(frames)
        ones = torch.ones_like(centres[..., :1])
        balls = torch.cat([-2 * centres, ones, centres.square().sum(2, keepdim=True)], 2)
        balls /= self.bounding_radii.square()[:, None]
        normals = (self._thin_axis_tips(frames) - centres) / self.half_thicknesses[:, None]
        slabs = torch.cat([normals, torch.zeros_like(ones), -(normals * centres).sum(2, keepdim=True)], 2)

        chunk_size = _CPU_CHUNK if clouds.is_cpu else len(clouds)
        candidates = []
        for start in range(0, len(clouds), chunk_size):
            chunk = slice(start, start + chunk_size)
            larger_test = (slabs[chunk] @ lifted[chunk]).abs_().clamp_(min=balls[chunk] @ lifted[chunk])
            ids = (larger_test < 1).nonzero()
            ids[:, 0] += start
            candidates.append(ids)
        return torch.cat(candidates).T

    def _signed_depths(
        self, frames: Tensor, clouds: Tensor, hand_ids: Tensor, solid_ids: Tensor, point_ids: Tensor
    ) -> Tensor:
        """Return the (N,) depths of points in solids, which are negative outside."""
        frame_ids = hand_ids * frames.shape[2] + self.solid_centres.link_ids[solid_ids]
        # index_select, because the gradient of plain indexing is added up in any order on several threads.
        link_frames = frames.transpose(1, 2).flatten(0, 1).index_select(0, frame_ids)
        points = ((clouds[hand_ids, point_ids] - link_frames[..., 3])[..., None] * link_frames[..., :3]).sum(1)

        start, end = self.capsule_ends[solid_ids].unbind(1)
        radii = self.capsule_radii[solid_ids]
        along_axis = ((points - start) * (end - start)).sum(1) / (end - start).square().sum(1).clamp(min=1e-12)
        in_capsule = radii - (points - torch.lerp(start, end, along_axis.clamp(0, 1)[:, None])).norm(dim=1)
        planes = self.hull_planes[solid_ids]
        in_hull = -((planes[..., :3] * points[:, None]).sum(2) + planes[..., 3]).amax(1)
        return torch.where(radii > 0, in_capsule, in_hull)


def _default_key_points(solids: Sequence[Solid]) -> dict[str, Floats]:
    """Return the centre of each link's largest solid that has the size of a finger's part."""
    smallest_first = [solids[index] for index in np.argsort([solid.bounding_radius for solid in solids]).tolist()]
    finger_parts = [
        solid for solid in smallest_first if _MIN_FINGER_RADIUS < solid.bounding_radius < _MAX_FINGER_RADIUS
    ]
    return {solid.link: solid.centre[None] for solid in finger_parts or solids[:1]}
