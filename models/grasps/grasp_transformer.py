"""The default grasp model: the Dexterous Grasp Transformer (Xu, Wei et al., 2024)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.configs.grasps import GraspTransformerConfig
from unraster.dataloading.grasps.hand import Grasps
from unraster.losses.grasps.loss import GraspSpec
from unraster.models.grasps.base import MODELS, GraspModel

_ROTATION_WIDTHS = {"quaternion": 4, "euler": 3, "rotation_6d": 6}
_POSITION_WIDTHS = (64, 128)
_HEAD_WIDTH = 128
_ATTENTION_HEADS = 4


@MODELS.register("grasp_transformer")
class GraspTransformer(GraspModel):
    """PointNet++ encodes the cloud, and a transformer decoder turns each learned query into a grasp."""

    Config = GraspTransformerConfig

    def __init__(self, config: GraspTransformerConfig, spec: GraspSpec) -> None:
        super().__init__(config, spec)
        width = config.width
        norm = _LastAxisBatchNorm if config.norm == "batch" else nn.LayerNorm
        self.encoder = nn.ModuleList()
        channels = 0
        for level_widths in config.levels:
            self.encoder.append(_mlp((channels + 3, *level_widths), norm, plain_last=False))
            channels = level_widths[-1]
        self.features = _mlp((channels, *config.feature_widths, width), norm)
        self.position = _mlp((3, *_POSITION_WIDTHS, width), norm)
        self.queries = nn.Parameter(torch.randn(config.queries, width))
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(
                width, _ATTENTION_HEADS, width, config.dropout, batch_first=True, norm_first=True
            )
            for _ in range(config.layers)
        )
        for layer in self.decoder:
            layer.norm1, layer.norm2, layer.norm3 = norm(width), norm(width), norm(width)
        self.norm = norm(width)
        self.heads = nn.ModuleList(
            _mlp((width, _HEAD_WIDTH, outputs), norm, config.head_dropout)
            for outputs in (3, _ROTATION_WIDTHS[config.rotation], spec.num_joints)
        )

    def forward(self, clouds: Tensor, neighbours: Sequence[Tensor]) -> Grasps:
        memory = self._encode(clouds * (2 / self.config.reach), neighbours)
        tokens = self.queries.expand(len(clouds), -1, -1)
        layer_tokens = []
        for layer in self.decoder:
            tokens = layer(tokens, memory)
            layer_tokens.append(tokens)
        tokens = self.norm(torch.stack(layer_tokens))
        translation, rotation, joints = (head(tokens).float() for head in self.heads)
        with torch.autocast(clouds.device.type, enabled=False):
            translation = self.config.reach * (2 * translation.sigmoid() - 1)
            return Grasps(translation, _to_rotation_matrices(rotation), joints.sigmoid())

    def _encode(self, points: Tensor, neighbours: Sequence[Tensor]) -> Tensor:
        """Return (B, centres, width) tokens for the last level's centres."""
        features = points[..., :0]  # the first level has only the positions
        for mlp, indices in zip(self.encoder, neighbours, strict=True):
            inputs = torch.cat([features, points], 2)
            groups = inputs.gather(1, indices.flatten(1)[..., None].expand(-1, -1, inputs.shape[2]))
            groups = groups.unflatten(1, indices.shape[1:])  # (B, centres, K, channels + 3)
            points = points[:, : indices.shape[1]]
            centres = functional.pad(points, (features.shape[2], 0))  # so that only the positions become relative
            features = mlp(groups - centres[:, :, None]).amax(2)
        return self.features(features) + self.position(points)


class _LastAxisBatchNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width)

    def forward(self, values: Tensor) -> Tensor:
        return self.norm(values.flatten(0, -2)).view_as(values)


def _mlp(
    widths: Sequence[int], norm: type[nn.Module], dropout: float = 0.0, *, plain_last: bool = True
) -> nn.Sequential:
    """With `plain_last`, no norm, activation or dropout follows the last linear layer."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), norm(outputs), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*(layers[:-3] if plain_last else layers))


def _to_rotation_matrices(values: Tensor) -> Tensor:
    """Convert quaternions with w first, Euler angles about the fixed x, y and z, or two columns (Zhou et al., 2019)."""
    if values.shape[-1] == _ROTATION_WIDTHS["rotation_6d"]:
        first = functional.normalize(values[..., :3], dim=-1)
        third = functional.normalize(first.cross(values[..., 3:], dim=-1), dim=-1)
        return torch.stack([first, third.cross(first, dim=-1), third], -1)
    # Slow to import, and only these two forms need it.
    from pytorch_kinematics import euler_angles_to_matrix, quaternion_to_matrix

    if values.shape[-1] == _ROTATION_WIDTHS["quaternion"]:
        return quaternion_to_matrix(values)
    return euler_angles_to_matrix(values.flip(-1), "ZYX")
