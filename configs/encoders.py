"""The keys of the image encoders that the models of several jobs share."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from unraster.configs.schema import AbsolutePath, ModelConfig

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

    may_change_on_resume = ("backbone_weights",)

    stride: Annotated[int, Field(ge=1, le=16)] = 4
    """pixels along a cell's side"""
    backbone: str | None = None
    """a timm network as the way down, for flat images; null trains a small one from scratch"""
    backbone_weights: AbsolutePath | None = None
    """its weights' file, in place of the Hugging Face hub's"""


class BackboneConfig(ModelConfig):
    """Of a model that is built on a timm network."""

    may_change_on_resume = ("backbone_weights",)

    backbone: str = "resnet18"
    """a timm network"""
    pretrained: bool = True
    """start from its published weights"""
    backbone_weights: AbsolutePath | None = None
    """their file, in place of the Hugging Face hub's"""
