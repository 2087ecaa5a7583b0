"""Relationformer's matcher and its five loss terms."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from unraster.configs.afm.relationformer import RelationformerLoss
from unraster.dataloading.afm.batch import GraphBatch
from unraster.graphs.tensor_ops import pick
from unraster.losses.afm.base import CRITERIA, Criterion
from unraster.losses.giou import giou
from unraster.losses.hungarian import UNMATCHED, hungarian
from unraster.models.afm.relationformer import Lesson, Relationformer, RelationOutput, Tokens

NODE_BOX = 0.2  # the side of a point's true box, as a share of the image's


@CRITERIA.register("relationformer")
class RelationformerCriterion(Criterion):
    gauges = ("cards",)  # it has no gradient

    def __init__(self, config: RelationformerLoss, model: Relationformer, device: torch.device) -> None:
        self._config, self._tokens = config, model.config.obj_token
        weights = {"class": config.w_class, "nodes": config.w_node, "boxes": config.w_bbox}
        weights |= {"cards": config.w_card, "edges": config.w_edge}
        self._weights = {name: weight for name, weight in weights.items() if name in config.terms}

    def run(self, model: nn.Module, images: Tensor, truth: GraphBatch) -> RelationOutput:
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
        return {name: weight * terms[name] for name, weight in self._weights.items()}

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
