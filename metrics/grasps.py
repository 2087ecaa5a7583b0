"""Scores of grasps that need no simulator: penetration depth, the Q1 quality, and diversity."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from scipy.spatial import ConvexHull, QhullError
from torch import Tensor

from unraster.array_types import Floats, Ints
from unraster.dataloading.grasps.hand import Grasps, Hand
from unraster.dataloading.grasps.objects import GraspObject
from unraster.graphs.kdtree import KDTree
from unraster.runtime.device import to_device

if TYPE_CHECKING:
    from unraster.metrics.pooled import MeanMetric

MAX_VALID_PENETRATION = 0.005  # metres
_CONTACT_DISTANCE = 0.01  # metres
_DISTINCT_DISTANCE = 0.01  # metres
_NORMAL_NEIGHBOURS = 12
_FRICTION = 1.0
_CONE_EDGES = 8
_TORQUE_SCALE = 10.0
_ENTROPY_BINS = 100


class GraspPrediction(NamedTuple):
    """An object and its G predicted grasps, whose translations are from its centre."""

    object: GraspObject
    grasps: Grasps

    def pose(self, hand: Hand) -> tuple[Tensor, Tensor]:
        """Return the frames of `Hand.pose`, and all (P, 3) points of the object, on the hand's device."""
        device = hand.low.device
        cloud = torch.from_numpy(self.object.centred_points()).float().to(device)
        return hand.pose(to_device(self.grasps, device)), cloud


def build_grasp_metrics(hand: Hand) -> dict[str, MeanMetric]:
    """Return the metrics by name. Each is updated with lists of `GraspPrediction`."""
    from unraster.metrics.pooled import MeanMetric  # Ignite is slow to import, and prediction does without

    return {
        "penetration": MeanMetric(partial(_score_penetration, hand), "penetration", "max_penetration"),
        "q1": MeanMetric(partial(_score_q1, hand), "q1", "valid_q1"),
        "diversity": MeanMetric(
            partial(_score_diversity, hand), "translation_variance", "joint_variance", "joint_entropy", "distinct"
        ),
    }


def max_penetrations(hand: Hand, frames: Tensor, cloud: Tensor) -> Floats:
    """Return the depth of the deepest point of a (P, 3) cloud in each of G posed hands, as (G,) metres."""
    return hand.penetration_depths(frames, cloud.expand(len(frames), -1, -1)).amax(1).cpu().numpy()


def q1(points: Floats, normals: Floats) -> float:
    """Return the radius of the largest ball of wrenches that contacts resist (Ferrari and Canny, 1992), at most 1.

    `points` are (N, 3) metres from the object's centre, and `normals` are (N, 3) unit vectors into the object.
    """
    if len(points) < 2:
        return 0.0
    tangents = np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)])
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    angles = 2 * np.pi * np.arange(_CONE_EDGES)[:, None, None] / _CONE_EDGES
    forces = normals + _FRICTION * (np.cos(angles) * tangents + np.sin(angles) * np.cross(normals, tangents))
    wrenches = np.concatenate([forces, _TORQUE_SCALE * np.cross(points, forces)], 2).reshape(-1, 6)
    try:
        hull = ConvexHull(np.vstack([wrenches, np.zeros(6)]))
    except QhullError:
        return 0.0
    return float(np.clip(-hull.equations[:, -1].max(), 0, 1))


def joint_entropy(joints: Floats) -> float:
    """Return the entropy in nats of each joint's histogram, averaged over joints. `joints` is (G, J), from 0 to 1."""
    bins = (joints.T * _ENTROPY_BINS).astype(int).clip(0, _ENTROPY_BINS - 1)
    probs = np.stack([np.bincount(joint_bins, minlength=_ENTROPY_BINS) for joint_bins in bins]) / len(joints)
    return -(probs * np.log(np.where(probs > 0, probs, 1))).sum(1).mean()


def count_distinct(hand_points: Floats) -> int:
    """Count the grasps whose (G, N, 3) points are, on average, at least 1 cm from those of every earlier grasp."""
    is_alike = np.linalg.norm(hand_points[:, None] - hand_points, axis=3).mean(2) < _DISTINCT_DISTANCE
    return int((~np.tril(is_alike, -1).any(1)).sum())


def _score_penetration(hand: Hand, prediction: GraspPrediction) -> list[float]:
    depths = max_penetrations(hand, *prediction.pose(hand))
    return [float(depths.mean()), float(depths.max())]


def _score_q1(hand: Hand, prediction: GraspPrediction) -> list[float]:
    frames, cloud = prediction.pose(hand)
    tree = KDTree(cloud.cpu().numpy())
    link_ids = hand.dense_points.link_ids.cpu().numpy()
    surfaces = hand.dense_points(frames).cpu().numpy()
    qualities = np.array([q1(*_find_contacts(surface, link_ids, tree)) for surface in surfaces])
    is_valid = max_penetrations(hand, frames, cloud) < MAX_VALID_PENETRATION
    return [qualities.mean(), np.where(is_valid, qualities, 0).mean()]


def _score_diversity(hand: Hand, prediction: GraspPrediction) -> list[float]:
    frames, _ = prediction.pose(hand)
    translations, _, joints = (field.cpu().numpy() for field in prediction.grasps)
    angles = joints * np.ptp(hand.joint_limits(), axis=0)
    num_distinct = count_distinct(hand.solid_centres(frames).cpu().numpy())
    return [translations.var(0).mean(), angles.var(0).mean(), joint_entropy(joints), num_distinct]


def _find_contacts(surface: Floats, link_ids: Ints, cloud: KDTree) -> tuple[Floats, Floats]:
    """Return the object's point and inward normal where each link is nearest to it, if that is near enough."""
    distances, nearest = cloud.query(surface, distance_upper_bound=_CONTACT_DISTANCE)
    points, normals = [], []
    for link_id in np.unique(link_ids[np.isfinite(distances)]):
        on_link = link_ids == link_id
        point = cloud.data[nearest[np.where(on_link, distances, np.inf).argmin()]]
        patch = cloud.data[cloud.query(point, _NORMAL_NEIGHBOURS)[1]]
        normal = np.linalg.svd(patch - patch.mean(0), full_matrices=False).Vh[-1]
        points.append(point)
        normals.append(normal if normal @ (point - surface[on_link].mean(0)) > 0 else -normal)
    return np.reshape(points, (-1, 3)), np.reshape(normals, (-1, 3))
