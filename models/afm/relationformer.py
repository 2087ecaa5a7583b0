"""The published Relationformer (Shit et al., 2022): object tokens and a relation token, decoded into a graph."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unraster.configs.afm.relationformer import PublishedAugment, PublishedTrain, RelationformerConfig
from unraster.dataloading.afm.batch import GraphSpec
from unraster.errors import InputError
from unraster.graphs.graph import Graph
from unraster.graphs.tensor_ops import gather_rows
from unraster.losses.afm.relationformer import Assignment, RelationformerLoss, RelationOutput, Tokens, UnitBox
from unraster.models.afm.backbones import STAGE_WIDTHS, Backbone
from unraster.models.afm.base import MODELS, AfmModel, split_into_graphs, to_numpy
from unraster.models.afm.deformable import DecoderLayer, DeformableLayer, cell_centres, sinusoidal_embedding
from unraster.models.afm.thresholds import Thresholds
from unraster.models.common.unet import CHANNELS_LAST, CONVOLUTIONS
from unraster.runtime.device import constant_tensor

_MIN_SCORE = 0.2  # the lowest threshold that is ever chosen; only tokens that reach it are paired
_PAIRS_AT_ONCE = 8192


@MODELS.register("relationformer")
class Relationformer(AfmModel):
    """A backbone and a deformable DETR. With `dim: 3`, a stack is read as a volume whose last axis is its heights."""

    Config = RelationformerConfig
    Loss = RelationformerLoss
    other_sections: ClassVar = {"train": PublishedTrain, "augment": PublishedAugment}
    fixed_size = True

    def __init__(self, config: RelationformerConfig, spec: GraphSpec) -> None:
        super().__init__(config, spec)
        width, axes, levels = config.hidden_dim, config.dim, config.num_feature_levels
        self.backbone = Backbone(axes, spec.channels if axes == spec.axes else 1, config.depths)
        # Levels are the last stages from stride 8 on. Any more are made by halving the coarsest.
        self.backbone_levels = min(levels, max(len(config.depths) - 1, 1))
        stage_widths = STAGE_WIDTHS[: len(config.depths)][-self.backbone_levels :]
        projections: list[nn.Module] = [CONVOLUTIONS[axes](stage_width, width, 1) for stage_width in stage_widths]
        for extra in range(levels - self.backbone_levels):
            projections.append(CONVOLUTIONS[axes](width if extra else stage_widths[-1], width, 3, 2, 1))
        if axes == 2:
            groups = math.gcd(width // 2, 32)
            projections = [nn.Sequential(projection, nn.GroupNorm(groups, width)) for projection in projections]
        self.project = nn.ModuleList(projections)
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
        self.box_head = _build_mlp(width, width, 2 * spec.coordinates)
        self.relation_head = _build_mlp((2 + config.rln_token) * width, width, 2)
        self.backbone.to(memory_format=CHANNELS_LAST[axes])

    @classmethod
    def count_training_queries(cls, config: RelationformerConfig, atoms: int, notes: list[str]) -> int:
        if atoms > config.obj_token:
            raise InputError(f"The training data has a sample of {atoms} atoms. Set model.obj_token to that or more.")
        return atoms

    def forward(self, images: Tensor, assign: Callable[[Tokens], Assignment] | None = None) -> RelationOutput:
        """Predict the tokens of (B, heights, x, y) stacks, and outside training also the edges between likely ones.

        To train, the relation head needs the matching, and must run inside the forward pass that DDP wraps. So the
        loss passes its matcher as `assign`.
        """
        config = self.config
        decoded = self._run_transformer(images if config.dim == self.spec.axes else images.movedim(1, -1)[:, None])
        objects = decoded[:, : config.obj_token]
        relation = decoded[:, decoded.shape[1] - config.rln_token :].flatten(1)
        with torch.autocast(images.device.type, enabled=False):  # 16 bits would round a position to 0.06 angstrom
            centres, sizes = self.box_head(objects.float()).sigmoid().chunk(2, -1)
        tokens = Tokens(self.class_head(objects).float(), centres, sizes, self._unit_box(images))

        assignment = sampled_logits = pairs = pair_logits = None
        if assign:
            assignment = assign(tokens)
            context = relation[:, None].expand(-1, assignment.pairs.shape[1], -1)
            sampled_logits = self._classify_pairs(gather_rows(objects, assignment.pairs), context)
        if not self.training:
            likely = _foreground_probs(tokens.class_logits) >= _MIN_SCORE
            pairs = (likely[:, :, None] & likely[:, None]).triu(1).nonzero()
            both_orders = []
            for chunk in pairs.split(_PAIRS_AT_ONCE):
                ends, context = objects[chunk[:, :1], chunk[:, 1:]], relation[chunk[:, 0]]
                both_orders.append(self._classify_pairs(ends, context) + self._classify_pairs(ends.flip(1), context))
            pair_logits = torch.cat(both_orders) / 2
        return RelationOutput(tokens, assignment, sampled_logits, pairs, pair_logits)

    def decode(self, output: RelationOutput, class_names: NDArray[np.str_]) -> list[Graph]:
        assert output.pairs is not None
        assert output.pair_logits is not None
        tokens = output.tokens
        graphs = split_into_graphs(
            positions=to_numpy(tokens.box.to_world(tokens.centres)),
            labels=class_names[to_numpy(tokens.class_logits[..., 1:].argmax(-1))],
            scores=to_numpy(_foreground_probs(tokens.class_logits)),
            pairs=to_numpy(output.pairs),
            pair_scores=to_numpy(_foreground_probs(output.pair_logits)),
        )
        return [graph.subgraph(*Thresholds(_MIN_SCORE, _MIN_SCORE).select(graph)) for graph in graphs]

    def compile_for_training(self, mode: str | None) -> None:
        self.backbone.compile(mode=mode)

    def optimize_for_inference(self) -> None:
        self.backbone.fold_batch_norm()
        self.backbone.to(memory_format=CHANNELS_LAST[self.config.dim])

    def _run_transformer(self, images: Tensor) -> Tensor:
        """Return the decoder's tokens, (B, tokens, width): the objects, then the dummies, then the relations."""
        stages = self.backbone(images.contiguous(memory_format=CHANNELS_LAST[self.config.dim]))
        inputs = [*stages[-self.backbone_levels :], stages[-1]]  # the first extra level starts from the last stage too
        maps: list[Tensor] = []
        for level, project in enumerate(self.project):
            maps.append(project(inputs[level] if level < len(inputs) else maps[-1]))
        shapes = [feature_map.shape[2:] for feature_map in maps]
        features = torch.cat([feature_map.flatten(2).mT for feature_map in maps], 1)
        centres = [cell_centres(shape, images.device) for shape in shapes]
        by_level = zip(centres, self.level_code, strict=True)
        embeddings = torch.cat([sinusoidal_embedding(cells, len(code)) + code for cells, code in by_level])
        references = torch.cat(centres)
        for layer in self.encoder:
            features = layer(features, embeddings, references, features, shapes)

        embeddings = self.token_code
        start = torch.zeros_like(embeddings) if self.token_start is None else self.token_start
        tokens = start.expand(len(images), -1, -1)
        # With `rln_attn` a relation token sees the image only through the other tokens.
        readers = len(embeddings) - self.config.rln_token if self.config.rln_attn else len(embeddings)
        references = self.reference(embeddings[:readers]).float().sigmoid()
        for layer in self.decoder:
            tokens = layer(tokens, embeddings, references, features, shapes)
        return tokens

    def _classify_pairs(self, ends: Tensor, relation: Tensor) -> Tensor:
        return self.relation_head(torch.cat([ends.flatten(-2), relation], -1)).float()

    def _unit_box(self, images: Tensor) -> UnitBox:
        pixel_size = self.spec.pixel_size
        size = [side * pixel_size for side in images.shape[2:]]
        low = [-pixel_size / 2] * len(size)
        for _ in range(self.spec.coordinates - self.spec.axes):  # a depth has the first axis's range, around 0
            low.append(-size[0] / 2)
            size.append(size[0])
        return UnitBox(constant_tensor(tuple(low), images.device), constant_tensor(tuple(size), images.device))


def _foreground_probs(logits: Tensor) -> Tensor:
    """The first class is "no object" or "no edge"."""
    return 1 - logits.softmax(-1)[..., 0]


def _build_mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)
    )
