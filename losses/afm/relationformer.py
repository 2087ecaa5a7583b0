"""Relationformer's matcher and its five loss terms."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from unraster.configs.afm.relationformer import RelationformerLossConfig
from unraster.dataloading.afm.batch import GraphBatch
from unraster.graphs.tensor_ops import gather_rows
from unraster.losses.afm.base import AfmLoss
from unraster.losses.giou import giou
from unraster.losses.hungarian import UNMATCHED, hungarian_match

NODE_BOX = 0.2  # the side of a point's true box, as a share of the image's


class UnitBox(NamedTuple):
    """The fixed map between angstroms and the model's [0, 1]. It spans the image; a depth of 0 is at a half."""

    low: Tensor  # (D,)
    size: Tensor  # (D,)

    def to_unit(self, positions: Tensor) -> Tensor:
        """Map positions (..., D) in angstrom into the box."""
        return (positions - self.low) / self.size

    def to_world(self, locations: Tensor) -> Tensor:
        """Map locations (..., D) in the box to angstroms."""
        return locations * self.size + self.low


class Tokens(NamedTuple):
    """B images with K object tokens each."""

    class_logits: Tensor  # (B, K, 1 + C): no object, then the classes
    centres: Tensor  # (B, K, D) in `box`
    sizes: Tensor  # (B, K, D)
    box: UnitBox


class Assignment(NamedTuple):
    """The tokens' matching, and the P pairs of tokens that were sampled to train the relation head."""

    matches: Tensor  # (B, K): the index of each token's true node, or UNMATCHED
    pairs: Tensor  # (B, P, 2) tokens
    is_edge: Tensor  # (B, P) bool
    pair_mask: Tensor  # (B, P) bool; False in padding


class RelationOutput(NamedTuple):
    """The output of Relationformer."""

    tokens: Tokens
    assignment: Assignment | None  # only if the loss has run the model
    sampled_logits: Tensor | None  # (B, P, 2) for the assignment's pairs: no edge, an edge
    pairs: Tensor | None  # (E, 3): image and two likely tokens, the smaller first; not in training
    pair_logits: Tensor | None  # (E, 2), the mean of both orders


class RelationformerLoss(AfmLoss):
    """DETR's set loss on the object tokens, and cross-entropy on a sample of their pairs."""

    Config = RelationformerLossConfig
    gauges = ("cards",)  # it has no gradient

    def run_model(self, model: nn.Module, images: Tensor, truth: GraphBatch) -> RelationOutput:
        return model(images, lambda tokens: self.assign(tokens, truth))

    def counts(self, truth: GraphBatch) -> dict[str, Tensor | int]:
        config, token_count = self.config.loss, self.config.model.obj_token
        nodes = truth.mask.sum(1).clamp(max=token_count)
        edges = (truth.adjacency & truth.mask[:, :, None] & truth.mask[:, None]).triu(1).sum((1, 2))
        pairs = nodes * (nodes - 1) // 2 - (edges - config.positive_pairs).clamp(min=0)
        counts: dict[str, Tensor | int] = {
            "class": (nodes + config.no_object * (token_count - nodes)).sum(),
            "nodes": nodes.sum(),
            "boxes": nodes.sum(),
            "cards": len(nodes),
            "edges": pairs.clamp(0, config.pairs).sum(),
        }
        return {name: count for name, count in counts.items() if name in config.terms}

    def __call__(self, output: RelationOutput, truth: GraphBatch) -> dict[str, Tensor]:
        config, tokens, assignment = self.config.loss, output.tokens, output.assignment
        assert assignment is not None
        assert output.sampled_logits is not None
        matched, nodes = assignment.matches != UNMATCHED, assignment.matches.clamp(min=0)
        centres = tokens.box.to_unit(gather_rows(truth.positions, nodes))
        labels = (gather_rows(truth.labels, nodes) + 1) * matched
        class_losses = cross_entropy(tokens.class_logits.flatten(0, 1), labels.flatten(), reduction="none")
        edge_labels = assignment.is_edge.flatten().long()
        edge_losses = cross_entropy(output.sampled_logits.flatten(0, 1), edge_labels, reduction="none")
        distances = (tokens.centres - centres).abs().sum(-1)
        overlaps = giou(tokens.centres, tokens.sizes, centres, torch.full_like(centres, NODE_BOX))
        count_errors = (tokens.class_logits.argmax(-1) > 0).sum(1) - truth.mask.sum(1)
        terms = {
            "class": (class_losses * torch.where(matched, 1, config.no_object).flatten()).sum(),
            "nodes": (distances * matched).sum(),
            "boxes": ((1 - overlaps) * matched).sum(),
            "cards": count_errors.abs().sum() / self.config.model.obj_token,
            "edges": (edge_losses * assignment.pair_mask.flatten()).sum(),
        }
        return {name: term for name, term in terms.items() if name in config.terms}

    def term_weights(self) -> dict[str, float]:
        config = self.config.loss
        return {
            "class": config.w_class,
            "nodes": config.w_node,
            "boxes": config.w_bbox,
            "cards": config.w_card,
            "edges": config.w_edge,
        }

    @torch.no_grad()
    def assign(self, tokens: Tokens, truth: GraphBatch) -> Assignment:
        """Match the tokens, then sample pairs of matched ones: true edges up to a cap, and others up to the budget."""
        config, token_count = self.config.loss, self.config.model.obj_token
        distance = (tokens.centres[:, :, None] - tokens.box.to_unit(truth.positions)[:, None]).abs().sum(-1)
        label_probs = tokens.class_logits.softmax(-1).gather(2, 1 + truth.labels[:, None].expand_as(distance))
        cost = config.c_node * distance - config.c_class * label_probs
        matches = hungarian_match(cost, truth.mask[:, None].expand_as(distance))

        matched, nodes = matches != UNMATCHED, matches.clamp(min=0)
        ends = torch.triu_indices(token_count, token_count, 1, device=matches.device).T
        usable = matched[:, ends].all(-1)
        node_pairs = nodes[:, ends[:, 0]] * truth.mask.shape[1] + nodes[:, ends[:, 1]]
        is_edge = truth.adjacency.flatten(1).gather(1, node_pairs)
        # Sampled edges have a priority above 1, other usable pairs one from 0 to 1, and the rest -1.
        priority_draw, order_draw = torch.rand((2, *usable.shape), device=usable.device)
        edges = torch.where(usable & is_edge, 1 + priority_draw, -1).topk(min(config.positive_pairs, len(ends)))
        non_edges = torch.where(usable & ~is_edge, priority_draw, -1)
        priorities = non_edges.scatter_reduce(1, edges.indices, edges.values, "amax")
        priority, chosen = priorities.topk(min(config.pairs, len(ends)))
        pairs = torch.where(order_draw.gather(1, chosen)[..., None] < 0.5, ends[chosen], ends[chosen].flip(-1))
        return Assignment(matches, pairs, is_edge.gather(1, chosen), priority >= 0)
