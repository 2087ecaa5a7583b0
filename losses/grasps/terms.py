"""The matching cost and the loss terms of the Dexterous Grasp Transformer (Xu, Wei et al., 2024)."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional

from unraster.configs.grasps import MatchCosts
from unraster.dataloading.grasps.hand import Grasps, Hand
from unraster.losses.hungarian import hungarian_match

# The published weights are for sums over so many points, so sums over fewer are scaled up.
_PUBLISHED_HAND_POINTS = 1024
_PUBLISHED_OBJECT_POINTS = 4096

_MIN_KEY_POINT_GAP = 0.02  # metres
_CONTACT_RADIUS = 0.01  # metres
_MAX_DISTANCES_AT_ONCE = 1 << 24


def match_grasps(predicted: Grasps, targets: Grasps, valid_mask: Tensor, costs: MatchCosts, reach: float) -> Tensor:
    """Return for each of (B, queries) grasps the index of its match among (B, G) targets, or UNMATCHED."""
    cost = (
        costs.translation * torch.cdist(predicted.translation, targets.translation, 1) / (2 * reach)
        + costs.joints * torch.cdist(predicted.joints, targets.joints, 1)
        + costs.rotation * _rotation_distance(predicted.rotation.flatten(2) @ targets.rotation.flatten(2).mT)
    )
    return hungarian_match(cost, valid_mask[:, None].expand_as(cost))


def grasp_losses(
    predicted: Grasps, targets: Grasps, clouds: Tensor, hand: Hand, reach: float, terms: Collection[str]
) -> dict[str, Tensor]:
    """Return sums over (layers, M) predicted grasps, given their (M,) targets and (M, P, 3) clouds.

    The terms that need a posed hand are slow, and are computed only if they are among `terms`.
    """
    layers = len(predicted.joints)
    predicted = Grasps(*(field.flatten(0, 1) for field in predicted))
    repeated = Grasps(*(torch.cat([field] * layers) for field in targets))
    losses = {
        "translation": functional.huber_loss(
            predicted.translation / (2 * reach), repeated.translation / (2 * reach), reduction="sum"
        ),
        "joints": functional.huber_loss(predicted.joints, repeated.joints, reduction="sum"),
        "rotation": _rotation_distance((predicted.rotation * repeated.rotation).sum((1, 2))).sum(),
    }
    if set(terms) <= losses.keys():
        return losses

    frames = hand.pose(predicted)
    if "chamfer" in terms:
        surface = hand.surface_points(frames)
        target_surface = hand.surface_points(hand.pose(targets)).repeat(layers, 1, 1)
        to_target = _nearest_squared_distances(surface, target_surface).sum()
        from_target = _nearest_squared_distances(target_surface, surface).sum()
        losses["chamfer"] = (to_target + from_target) * _PUBLISHED_HAND_POINTS / surface.shape[1]
    if "self_penetration" in terms:
        key_points = hand.key_points(frames)
        distances = ((key_points[:, :, None] - key_points[:, None]).square().sum(3) + 1e-12).sqrt()
        losses["self_penetration"] = 2 * (_MIN_KEY_POINT_GAP - distances).relu().triu(1).sum()
    cloud_scale = _PUBLISHED_OBJECT_POINTS / clouds.shape[1]
    if "penetration" in terms:
        depths = torch.cat([hand.penetration_depths(layer_frames, clouds) for layer_frames in frames.chunk(layers)])
        losses["penetration"] = cloud_scale * depths.square().sum()
    if "distance" in terms:
        squared = _nearest_squared_distances(clouds.repeat(layers, 1, 1), hand.contact_points(frames))
        losses["distance"] = cloud_scale * (squared * (squared < _CONTACT_RADIUS**2)).sum()
    return losses


def _rotation_distance(inner_products: Tensor) -> Tensor:
    """Return 1 - |q . q'| of two rotations' quaternions, from the Frobenius inner product of their matrices."""
    return 1 - ((1 + inner_products) / 4).clamp(min=1e-6).sqrt()


def _nearest_squared_distances(points: Tensor, others: Tensor) -> Tensor:
    """Return the (G, N) squared distances from (G, N, 3) points to the nearest of (G, M, 3) others."""
    with torch.no_grad():  # the search keeps no gradient, and takes few hands at a time, to bound its memory
        chunk_size = max(1, _MAX_DISTANCES_AT_ONCE // (points.shape[1] * others.shape[1]))
        pairs = zip(points.split(chunk_size), others.split(chunk_size), strict=True)
        # |b|^2 - 2 a . b is least where |a - b|^2 is.
        nearest = torch.cat([torch.baddbmm(b.square().sum(2)[:, None], a, b.mT, alpha=-2).argmin(2) for a, b in pairs])
    return (points - others.gather(1, nearest[..., None].expand(-1, -1, 3))).square().sum(2)
