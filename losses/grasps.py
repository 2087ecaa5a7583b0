"""Matching predicted grasps to true ones, and the losses of those that are matched."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional

from unraster.configs.grasps import MatchCosts
from unraster.dataloading.grasps.hand import Grasps, Hand
from unraster.losses.hungarian import hungarian

# The published weights are for sums over so many points, so sums over fewer are scaled up.
_HAND_POINTS, _OBJECT_POINTS = 1024, 4096
_KEY_GAP, _CONTACT_REACH = 0.02, 0.01  # metres


def rotation_gap(products: Tensor) -> Tensor:
    """1 - |q . q'|, from the summed elementwise product of two matrices: so it holds for any form of rotation."""
    return 1 - ((1 + products) / 4).clamp(min=1e-6).sqrt()


def match_grasps(predicted: Grasps, true: Grasps, real: Tensor, costs: MatchCosts, reach: float) -> Tensor:
    """(B, queries) indices into (B, G) true grasps, of which `real` are no padding."""
    cost = (
        costs.translation * torch.cdist(predicted.translation, true.translation, 1) / (2 * reach)
        + costs.joints * torch.cdist(predicted.joints, true.joints, 1)
        + costs.rotation * rotation_gap(predicted.rotation.flatten(2) @ true.rotation.flatten(2).mT)
    )
    return hungarian(cost, real[:, None].expand_as(cost))


def grasp_losses(
    predicted: Grasps, true: Grasps, clouds: Tensor, hand: Hand, reach: float, terms: Collection[str]
) -> dict[str, Tensor]:
    """Sums over (layers, M) predicted grasps, each with its (M,) true grasp and (M, P, 3) cloud."""
    layers = len(predicted.joints)
    every = Grasps(*(part.flatten(0, 1) for part in predicted))
    truth = Grasps(*(part.repeat(layers, *[1] * (part.dim() - 1)) for part in true))
    losses = {
        "translation": functional.huber_loss(
            every.translation / (2 * reach), truth.translation / (2 * reach), reduction="sum"
        ),
        "joints": functional.huber_loss(every.joints, truth.joints, reduction="sum"),
        "rotation": rotation_gap((every.rotation * truth.rotation).sum((1, 2))).sum(),
    }
    if set(terms) <= losses.keys():
        return losses
    frames = hand.pose(every)
    if "chamfer" in terms:
        one, other = hand.surface(frames), hand.surface(hand.pose(true)).repeat(layers, 1, 1)
        both_ways = _to_nearest(one, other).sum() + _to_nearest(other, one).sum()
        losses["chamfer"] = both_ways * _HAND_POINTS / one.shape[1]
    if "self_penetration" in terms:
        keys = hand.keys(frames)
        distances = ((keys[:, :, None] - keys[:, None]).square().sum(3) + 1e-12).sqrt()
        losses["self_penetration"] = 2 * (_KEY_GAP - distances).relu().triu(1).sum()
    share = _OBJECT_POINTS / clouds.shape[1]
    if "penetration" in terms:
        losses["penetration"] = (
            share * torch.cat([hand.depths(each, clouds) for each in frames.chunk(layers)]).square().sum()
        )
    if "distance" in terms:
        squares = _to_nearest(clouds.repeat(layers, 1, 1), hand.contacts(frames))
        losses["distance"] = share * (squares * (squares < _CONTACT_REACH**2)).sum()
    return losses


def _to_nearest(points: Tensor, others: Tensor) -> Tensor:
    """(G, N) squared distances. The search keeps no gradient, and runs on few hands at a time to bound its memory."""
    with torch.no_grad():
        size = max(1, (1 << 24) // (points.shape[1] * others.shape[1]))
        pairs = zip(points.split(size), others.split(size), strict=True)
        nearest = torch.cat([torch.baddbmm(b.square().sum(2)[:, None], a, b.mT, alpha=-2).argmin(2) for a, b in pairs])
    return (points - others.gather(1, nearest[..., None].expand(-1, -1, 3))).square().sum(2)
