"""The Dexterous Grasp Transformer (Xu, Wei et al., 2024): PointNet++, then a decoder of learned queries."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.configs.grasps import GraspModelConfig
from unraster.dataloading.grasps.hand import Grasps

_ROTATION_WIDTHS = {"quaternion": 4, "euler": 3, "rotation_6d": 6}


class _LastAxisBatchNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width)

    def forward(self, values: Tensor) -> Tensor:
        return self.norm(values.flatten(0, -2)).view_as(values)


def _mlp(
    widths: Sequence[int], norm: type[nn.Module], dropout: float = 0.0, *, plain_end: bool = True
) -> nn.Sequential:
    layers = [
        each for pair in pairwise(widths) for each in (nn.Linear(*pair), norm(pair[1]), nn.ReLU(), nn.Dropout(dropout))
    ]
    return nn.Sequential(*(layers[:-3] if plain_end else layers))


class GraspTransformer(nn.Module):
    """Clouds are in farthest-point order, so a level's centres are the first points, and need no search here."""

    def __init__(self, config: GraspModelConfig, joints: int) -> None:
        super().__init__()
        self._config, width = config, config.width
        norm = _LastAxisBatchNorm if config.norm == "batch" else nn.LayerNorm
        inputs = (0, *(level[-1] for level in config.levels))
        self.encoder = nn.ModuleList(
            _mlp((before + 3, *level), norm, plain_end=False)
            for before, level in zip(inputs, config.levels, strict=False)
        )
        self.features = _mlp((inputs[-1], *config.feature_widths, width), norm)
        self.position = _mlp((3, 64, 128, width), norm)
        self.queries = nn.Parameter(torch.randn(config.queries, width))
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(width, 4, width, config.dropout, batch_first=True, norm_first=True)
            for _ in range(config.layers)
        )
        for layer in self.decoder:
            layer.norm1, layer.norm2, layer.norm3 = (norm(width) for _ in range(3))
        self.norm = norm(width)
        outputs = (3, _ROTATION_WIDTHS[config.rotation], joints)
        self.heads = nn.ModuleList(_mlp((width, 128, each), norm, config.head_dropout) for each in outputs)

    def forward(self, clouds: Tensor, neighbours: Sequence[Tensor]) -> Grasps:
        """(layers, B, queries) grasps, from (B, P, 3) centred clouds and each level's (B, centres, K) neighbours."""
        points = clouds * (2 / self._config.reach)
        features = points[..., :0]
        for level, near in zip(self.encoder, neighbours, strict=True):
            rows = torch.cat([features, points], 2)
            grouped = rows.gather(1, near.flatten(1)[..., None].expand(-1, -1, rows.shape[2])).unflatten(
                1, near.shape[1:]
            )
            points = points[:, : near.shape[1]]
            features = level(grouped - functional.pad(points, (features.shape[2], 0))[:, :, None]).amax(2)
        memory, tokens, decoded = (
            self.features(features) + self.position(points),
            self.queries.expand(len(clouds), -1, -1),
            [],
        )
        for layer in self.decoder:
            decoded.append(tokens := layer(tokens, memory))
        normed = self.norm(torch.stack(decoded))
        translation, rotation, joints = (head(normed).float() for head in self.heads)
        with torch.autocast(clouds.device.type, enabled=False):
            return Grasps(self._config.reach * (2 * translation.sigmoid() - 1), _matrices(rotation), joints.sigmoid())


def _matrices(values: Tensor) -> Tensor:
    """From a quaternion with w first, Euler angles about the fixed x, y and z, or two columns (Zhou et al., 2019)."""
    if values.shape[-1] == 6:
        first = functional.normalize(values[..., :3], dim=-1)
        third = functional.normalize(first.cross(values[..., 3:], dim=-1), dim=-1)
        return torch.stack([first, third.cross(first, dim=-1), third], -1)
    # Slow to import, and only these two forms need it.
    from pytorch_kinematics import euler_angles_to_matrix, quaternion_to_matrix

    return quaternion_to_matrix(values) if values.shape[-1] == 4 else euler_angles_to_matrix(values.flip(-1), "ZYX")
