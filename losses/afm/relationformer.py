"""Relationformer's matcher and its five loss terms."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from unraster.configs.afm.relationformer import RelationformerLossConfig
from unraster.dataloading.afm.batch import GraphBatch, GraphSpec
from unraster.graphs.tensor_ops import pick
from unraster.losses.afm.base import AfmLoss
from unraster.losses.giou import giou
from unraster.losses.hungarian import UNMATCHED, hungarian

NODE_BOX = 0.2  # the side of a point's true box, as a share of the image's


class UnitBox(NamedTuple):
    """The fixed map between world units and the model's [0, 1]. It spans the image; a depth of 0 is at a half."""

    low: Tensor  # (D,)
    size: Tensor  # (D,)

    def to_unit(self, positions: Tensor) -> Tensor:
        return (positions - self.low) / self.size

    def to_world(self, places: Tensor) -> Tensor:
        return places * self.size + self.low


class Tokens(NamedTuple):
    """B images with K object tokens each."""

    class_logits: Tensor  # (B, K, 1 + C): no object, then the classes
    centres: Tensor  # (B, K, D) in `box`
    sizes: Tensor  # (B, K, D)
    box: UnitBox


class Lesson(NamedTuple):
    """What a criterion has made of the tokens, for the relation head."""

    matches: Tensor  # (B, K): each token's true node
    pairs: Tensor  # (B, P, 2) tokens
    joined: Tensor  # (B, P) bool
    counted: Tensor  # (B, P) bool; False in padding


class RelationOutput(NamedTuple):
    tokens: Tokens
    lesson: Lesson | None
    lesson_logits: Tensor | None  # (B, P, 2): no edge, an edge
    pairs: Tensor | None  # (E, 3): image and two likely tokens, the smaller first; not in training
    pair_logits: Tensor | None  # (E, 2), the mean of both orders


class RelationformerLoss(AfmLoss):
    Config = RelationformerLossConfig
    gauges = ("cards",)  # it has no gradient

    def __init__(self, run_config: Any, spec: GraphSpec, device: torch.device) -> None:
        super().__init__(run_config, spec, device)
        self._config = config = run_config.loss
        self._tokens = run_config.model.obj_token
        weights = {"class": config.w_class, "nodes": config.w_node, "boxes": config.w_bbox}
        weights |= {"cards": config.w_card, "edges": config.w_edge}
        self._weights = {name: weight for name, weight in weights.items() if name in config.terms}

    def run_model(self, model: nn.Module, images: Tensor, truth: GraphBatch) -> RelationOutput:
        return model(images, lambda tokens: self.lesson(tokens, truth))

    def counts(self, truth: GraphBatch) -> dict[str, Tensor | int]:
        config, nodes = self._config, truth.mask.sum(1).clamp(max=self._tokens)
        edges = (truth.adjacency & truth.mask[:, :, None] & truth.mask[:, None]).triu(1).sum((1, 2))
        pairs = nodes * (nodes - 1) // 2 - (edges - config.positive_pairs).clamp(min=0)
        counts: dict[str, Tensor | int] = {
            "class": (nodes + config.no_object * (self._tokens - nodes)).sum(),
            "nodes": nodes.sum(),
            "boxes": nodes.sum(),
            "cards": len(nodes),
            "edges": pairs.clamp(0, config.pairs).sum(),
        }
        return {name: counts[name] for name in self._weights}

    def __call__(self, output: RelationOutput, truth: GraphBatch) -> dict[str, Tensor]:
        tokens, lesson = output.tokens, output.lesson
        assert lesson is not None
        assert output.lesson_logits is not None
        matched, nodes = lesson.matches != UNMATCHED, lesson.matches.clamp(min=0)
        centres, labels = tokens.box.to_unit(pick(truth.positions, nodes)), (pick(truth.labels, nodes) + 1) * matched
        class_losses = cross_entropy(tokens.class_logits.flatten(0, 1), labels.flatten(), reduction="none")
        edge_losses = cross_entropy(
            output.lesson_logits.flatten(0, 1), lesson.joined.flatten().long(), reduction="none"
        )
        terms = {
            "class": (class_losses * torch.where(matched, 1, self._config.no_object).flatten()).sum(),
            "nodes": ((tokens.centres - centres).abs().sum(-1) * matched).sum(),
            "boxes": (
                (1 - giou(tokens.centres, tokens.sizes, centres, torch.full_like(centres, NODE_BOX))) * matched
            ).sum(),
            "cards": ((tokens.class_logits.argmax(-1) > 0).sum(1) - truth.mask.sum(1)).abs().sum() / self._tokens,
            "edges": (edge_losses * lesson.counted.flatten()).sum(),
        }
        return {name: terms[name] for name in self._weights}

    def term_weights(self) -> dict[str, float]:
        return self._weights

    @torch.no_grad()
    def lesson(self, tokens: Tokens, truth: GraphBatch) -> Lesson:
        """Match the tokens, then draw pairs of matched ones: true edges up to a cap, and others up to the budget."""
        config, count = self._config, self._tokens
        distance = (tokens.centres[:, :, None] - tokens.box.to_unit(truth.positions)[:, None]).abs().sum(-1)
        chance = tokens.class_logits.softmax(-1).gather(2, 1 + truth.labels[:, None].expand_as(distance))
        matches = hungarian(config.c_node * distance - config.c_class * chance, truth.mask[:, None].expand_as(distance))

        matched, nodes = matches != UNMATCHED, matches.clamp(min=0)
        ends = torch.triu_indices(count, count, 1, device=matches.device).T
        usable = matched[:, ends].all(-1)
        joined = truth.adjacency.flatten(1).gather(1, nodes[:, ends[:, 0]] * truth.mask.shape[1] + nodes[:, ends[:, 1]])
        luck, coin = torch.rand((2, *usable.shape), device=usable.device)
        edges = torch.where(usable & joined, 1 + luck, -1).topk(min(config.positive_pairs, len(ends)))
        drawn = torch.where(usable & ~joined, luck, -1).scatter_reduce(1, edges.indices, edges.values, "amax")
        priority, chosen = drawn.topk(min(config.pairs, len(ends)))
        pairs = torch.where(coin.gather(1, chosen)[..., None] < 0.5, ends[chosen], ends[chosen].flip(-1))
        return Lesson(matches, pairs, joined.gather(1, chosen), priority >= 0)
