"""The keys of the propose-then-refine model and its criterion. Lengths are in world units."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from .schema import AbsolutePath, ModelConfig, Section

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=6)]


class LevelsConfig(ModelConfig):
    """Of a model on the U-shaped encoder."""

    widths: Widths = (48, 64)
    """channels of each level; each level's cells are twice as large"""
    blocks: tuple[NonNegativeInt, ...] = (1, 3)
    """residual blocks of each level"""
    norm: Literal["batch", "group"] = "batch"
    """`group` does not depend on the batch"""

    @model_validator(mode="after")
    def _blocks_for_each_level(self) -> Self:
        if len(self.blocks) != len(self.widths):
            raise ValueError(f"widths has {len(self.widths)} levels and blocks {len(self.blocks)}; give both for each")
        return self


class EncoderConfig(LevelsConfig):
    """Of one that may have a pretrained network as its way down."""

    stride: Annotated[int, Field(ge=1, le=16)] = 4
    """pixels along a cell's side"""
    backbone: str | None = None
    """a timm network as the way down, for flat images; null trains a small one from scratch"""
    backbone_weights: AbsolutePath | None = None
    """its weights' file, in place of the Hugging Face hub's"""


class BackboneConfig(ModelConfig):
    """Of a model that is built on a timm network."""

    backbone: str = "resnet18"
    """a timm network"""
    pretrained: bool = True
    """start from its published weights"""
    backbone_weights: AbsolutePath | None = None
    """their file, in place of the Hugging Face hub's"""


class ProposeRefineConfig(LevelsConfig):
    name: str = "propose_refine"
    cell_size: PositiveFloat = 0.5
    """of the finest level; rounded to whole pixels"""
    queries: Annotated[int, Field(ge=8)] = 32
    """peaks that training refines; raised if the data needs more. Prediction refines them all"""
    token_width: Annotated[int, Field(gt=0, multiple_of=4)] = 64
    """of the transformer"""
    layers: PositiveInt = 3
    """of the transformer"""
    sight: PositiveFloat = 8.0
    """how far a query's attention reaches"""
    min_distance: NonNegativeFloat = 0.7
    """nearer peaks of one heat map are one node"""


class LossConfig(Section):
    heat: NonNegativeFloat = 1.0
    """weight of the dense head's heat"""
    cell_position: NonNegativeFloat = 6.0
    """of its positions"""
    cell_label: NonNegativeFloat = 1.5
    """of its classes"""
    position: NonNegativeFloat = 7.0
    """of the queries' positions"""
    label: NonNegativeFloat = 1.5
    """of their classes"""
    hint: NonNegativeFloat = 1.0
    """of the partial charges"""
    score: NonNegativeFloat = 1.0
    """of their scores"""
    edge: NonNegativeFloat = 0.5
    """of the bonds"""
    heat_sigma: PositiveFloat = 0.3
    """the width of a node on its heat map"""
    match_radius: PositiveFloat = 0.7
    """a query is never matched to a node farther away"""
