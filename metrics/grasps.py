"""How good grasps are without a simulator: Q1, and how much they differ."""

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from unraster.array_types import Floats, Ints
from unraster.graphs.kdtree import KDTree

CONTACT, SHALLOW, APART = 0.01, 0.005, 0.01  # metres
_FRICTION, _CONE_EDGES, _TORQUE_SCALE = 1.0, 8, 10.0


def contacts(surface: Floats, links: Ints, cloud: KDTree) -> tuple[Floats, Floats]:
    """The object's point and inward normal where each link is nearest to it, if that is near enough."""
    distances, nearest = cloud.query(surface, distance_upper_bound=CONTACT)
    points, normals = [], []
    for link in np.unique(links[np.isfinite(distances)]):
        point = cloud.data[nearest[np.where(links == link, distances, np.inf).argmin()]]
        around = cloud.data[cloud.query(point, 12)[1]]
        normal = np.linalg.svd(around - around.mean(0), full_matrices=False)[2][-1]
        points.append(point)
        normals.append(normal if normal @ (point - surface[links == link].mean(0)) > 0 else -normal)
    return np.reshape(points, (-1, 3)), np.reshape(normals, (-1, 3))


def q1(points: Floats, normals: Floats) -> float:
    """The radius of the largest ball of wrenches that the contacts resist (Ferrari and Canny, 1992), at most 1."""
    if len(points) < 2:
        return 0.0
    across = np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)])
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    angles = 2 * np.pi * np.arange(_CONE_EDGES)[:, None, None] / _CONE_EDGES
    forces = normals + _FRICTION * (np.cos(angles) * across + np.sin(angles) * np.cross(normals, across))
    wrenches = np.concatenate([forces, _TORQUE_SCALE * np.cross(points, forces)], 2).reshape(-1, 6)
    try:
        hull = ConvexHull(np.vstack([wrenches, np.zeros(6)]))
    except QhullError:
        return 0.0
    return float(np.clip(-hull.equations[:, -1].max(), 0, 1))


def diversity(translations: Floats, angles: Floats, shares: Floats, places: Floats) -> list[float]:
    """Of one object's grasps: the variance of translations and of joint angles, entropy, and how many are distinct.

    `shares` are the joints from 0 to 1. A grasp is distinct if its `places`, (G, N, 3) points of the hand, are on
    average `APART` from those of every earlier one.
    """
    bins = np.stack([np.bincount(each, minlength=100) for each in (shares.T * 100).astype(int).clip(0, 99)]) / len(
        shares
    )
    entropy = -(bins * np.log(np.where(bins > 0, bins, 1))).sum(1).mean()
    alike = np.linalg.norm(places[:, None] - places, axis=3).mean(2) < APART
    return [translations.var(0).mean(), angles.var(0).mean(), entropy, (~np.tril(alike, -1).any(1)).sum()]
