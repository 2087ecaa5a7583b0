"""The published Relationformer (Shit et al., 2022): object tokens and a relation token, decoded into a graph."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unraster.configs.afm.relationformer import PublishedAugment, PublishedTrain, RelationformerConfig
from unraster.dataloading.afm.batch import GraphSpec
from unraster.errors import InputError
from unraster.graphs.graph import Graph
from unraster.graphs.tensor_ops import pick
from unraster.losses.afm.relationformer import Lesson, RelationformerLoss, RelationOutput, Tokens, UnitBox
from unraster.models.afm.backbones import STAGE_WIDTHS, Backbone
from unraster.models.afm.base import MODELS, AfmModel
from unraster.models.afm.deformable import DecoderLayer, DeformableLayer, cell_centres, position_code
from unraster.models.common.unet import CHANNELS_LAST, CONVOLUTIONS
from unraster.runtime.device import constant_tensor

_LIKELY = 0.2  # the lowest threshold that is ever chosen; only such tokens are paired


def _presence(logits: Tensor) -> Tensor:
    return 1 - logits.softmax(-1)[..., 0]


@MODELS.register("relationformer")
class Relationformer(AfmModel):
    """In 3D, an image of two axes is taken as a volume whose last axis is its channels: an AFM stack's heights."""

    Config = RelationformerConfig
    Loss = RelationformerLoss
    other_sections: ClassVar = {"train": PublishedTrain, "augment": PublishedAugment}
    fixed_size = True

    def __init__(self, config: RelationformerConfig, spec: GraphSpec) -> None:
        super().__init__(config, spec)
        width, axes, levels = config.hidden_dim, config.dim, config.num_feature_levels
        self.backbone = Backbone(axes, spec.channels if axes == spec.axes else 1, config.depths)
        # Levels are the last stages from stride 8 on. Any more are made by halving the coarsest.
        self.tapped = min(levels, max(len(config.depths) - 1, 1))
        widths = list(STAGE_WIDTHS[: len(config.depths)][-self.tapped :])
        convolutions = [CONVOLUTIONS[axes](each, width, 1) for each in widths]
        convolutions += [
            CONVOLUTIONS[axes](width if extra else widths[-1], width, 3, 2, 1) for extra in range(levels - self.tapped)
        ]
        self.project = nn.ModuleList(
            each if axes == 3 else nn.Sequential(each, nn.GroupNorm(math.gcd(width // 2, 32), width))
            for each in convolutions
        )
        self.level_code = nn.Parameter(torch.randn(levels, width))
        self.encoder = nn.ModuleList(DeformableLayer(config) for _ in range(config.enc_layers))

        count = config.obj_token + config.dummy_token + config.rln_token
        self.token_code = nn.Parameter(torch.randn(count, width))
        self.token_start = nn.Parameter(torch.randn(count, width)) if axes == 2 else None
        self.reference = nn.Linear(width, axes)
        nn.init.xavier_uniform_(self.reference.weight)
        nn.init.zeros_(self.reference.bias)
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.dec_layers))

        self.class_head = nn.Linear(width, 1 + spec.classes)
        self.box_head = _mlp(width, width, 2 * spec.coordinates)
        self.relation_head = _mlp((2 + config.rln_token) * width, width, 2)
        self.backbone.to(memory_format=CHANNELS_LAST[axes])

    @classmethod
    def training_queries(cls, config: RelationformerConfig, atoms: int, notes: list[str]) -> int:
        if atoms > config.obj_token:
            raise InputError(f"The training data has a sample of {atoms} atoms. Set model.obj_token to that or more.")
        return atoms

    def forward(self, images: Tensor, teach: Callable[[Tokens], Lesson] | None = None) -> RelationOutput:
        """The relation head needs the matching, and must run inside the forward pass that DDP wraps: hence `teach`."""
        config = self.config
        decoded = self._run_transformer(images if config.dim == self.spec.axes else images.movedim(1, -1)[:, None])
        objects, relation = decoded[:, : config.obj_token], decoded[:, decoded.shape[1] - config.rln_token :].flatten(1)
        with torch.autocast(images.device.type, enabled=False):  # 16 bits would round a position to 0.06 angstrom
            centres, sizes = self.box_head(objects.float()).sigmoid().chunk(2, -1)
        tokens = Tokens(self.class_head(objects).float(), centres, sizes, self._box(images))

        lesson = lesson_logits = pairs = pair_logits = None
        if teach:
            lesson = teach(tokens)
            context = relation[:, None].expand(-1, lesson.pairs.shape[1], -1)
            lesson_logits = self._relate(pick(objects, lesson.pairs), context)
        if not self.training:
            likely = _presence(tokens.class_logits) >= _LIKELY
            pairs = (likely[:, :, None] & likely[:, None]).triu(1).nonzero()
            both_orders = []
            for part in pairs.split(8192):
                ends, context = objects[part[:, :1], part[:, 1:]], relation[part[:, 0]]
                both_orders.append(self._relate(ends, context) + self._relate(ends.flip(1), context))
            pair_logits = torch.cat(both_orders) / 2
        return RelationOutput(tokens, lesson, lesson_logits, pairs, pair_logits)

    def decode(self, output: RelationOutput, class_names: NDArray[np.str_]) -> list[Graph]:
        assert output.pairs is not None
        assert output.pair_logits is not None
        logits = output.tokens.class_logits
        parts = (_presence(logits), logits[..., 1:].argmax(-1), output.tokens.box.to_world(output.tokens.centres))
        scores, labels, positions, pairs, pair_scores = (
            part.detach().cpu().numpy() for part in (*parts, output.pairs, _presence(output.pair_logits))
        )
        ends = np.searchsorted(pairs[:, 0], np.arange(len(scores) + 1)).tolist()
        return [
            Graph(
                positions[n], class_names[labels[n]], pairs[start:end, 1:], scores[n], pair_scores[start:end]
            ).subgraph(scores[n] >= _LIKELY, pair_scores[start:end] >= _LIKELY)
            for n, (start, end) in enumerate(pairwise(ends))
        ]

    def compile_for_training(self, mode: str | None) -> None:
        self.backbone.compile(mode=mode)

    def optimize_for_inference(self) -> None:
        self.backbone.fold_batch_norm()
        self.backbone.to(memory_format=CHANNELS_LAST[self.config.dim])

    def _run_transformer(self, images: Tensor) -> Tensor:
        stages = self.backbone(images.contiguous(memory_format=CHANNELS_LAST[self.config.dim]))[-self.tapped :]
        maps: list[Tensor] = []
        for level, project in enumerate(self.project):
            maps.append(project(stages[min(level, self.tapped - 1)] if level <= self.tapped else maps[-1]))
        levels, features = [each.shape[2:] for each in maps], torch.cat([each.flatten(2).mT for each in maps], 1)
        centres = [cell_centres(shape, images.device) for shape in levels]
        codes = [position_code(each, len(own)) + own for each, own in zip(centres, self.level_code, strict=True)]
        code, places = torch.cat(codes), torch.cat(centres)
        for layer in self.encoder:
            features = layer(features, code, places, features, levels)

        code = self.token_code
        tokens = (torch.zeros_like(code) if self.token_start is None else self.token_start).expand(len(images), -1, -1)
        # With `rln_attn` a relation token sees the image only through the other tokens.
        readers = len(code) - self.config.rln_token * self.config.rln_attn
        references = self.reference(code[:readers]).float().sigmoid()
        for layer in self.decoder:
            tokens = layer(tokens, code, references, features, levels)
        return tokens

    def _relate(self, ends: Tensor, relation: Tensor) -> Tensor:
        return self.relation_head(torch.cat([ends.flatten(-2), relation], -1)).float()

    def _box(self, images: Tensor) -> UnitBox:
        pixel, depths = self.spec.pixel_size, self.spec.coordinates - self.spec.axes
        sides = [side * pixel for side in images.shape[2:]]
        low, size = [-pixel / 2] * len(sides) + [-sides[0] / 2] * depths, sides + sides[:1] * depths
        return UnitBox(constant_tensor(tuple(low), images.device), constant_tensor(tuple(size), images.device))


def _mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
    )
