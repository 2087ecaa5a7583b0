"""The keys of the propose-then-refine model and its criterion. Lengths are in world units."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from .schema import AbsolutePath, ModelConfig, Section

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=6)]


class LevelsConfig(ModelConfig):
    """Of a model on the U-shaped encoder."""

    widths: Widths = (48, 64)
    blocks: tuple[NonNegativeInt, ...] = (1, 3)
    norm: Literal["batch", "group"] = "batch"

    @model_validator(mode="after")
    def _blocks_for_each_level(self) -> Self:
        if len(self.blocks) != len(self.widths):
            raise ValueError(f"widths has {len(self.widths)} levels and blocks {len(self.blocks)}; give both for each")
        return self


class EncoderConfig(LevelsConfig):
    """Of one that may have a pretrained network as its way down."""

    stride: Annotated[int, Field(ge=1, le=16)] = 4
    backbone: str | None = None
    backbone_weights: AbsolutePath | None = None


class BackboneConfig(ModelConfig):
    """Of a model that is built on a timm network."""

    backbone: str = "resnet18"
    pretrained: bool = True
    backbone_weights: AbsolutePath | None = None


class ProposeRefineConfig(LevelsConfig):
    name: str = "propose_refine"
    cell_size: PositiveFloat = 0.5
    queries: Annotated[int, Field(ge=8)] = 32
    token_width: Annotated[int, Field(gt=0, multiple_of=4)] = 64
    layers: PositiveInt = 3
    sight: PositiveFloat = 8.0
    min_distance: NonNegativeFloat = 0.7


class LossConfig(Section):
    heat: NonNegativeFloat = 1.0
    cell_position: NonNegativeFloat = 6.0
    cell_label: NonNegativeFloat = 1.5
    position: NonNegativeFloat = 7.0
    label: NonNegativeFloat = 1.5
    hint: NonNegativeFloat = 1.0
    score: NonNegativeFloat = 1.0
    edge: NonNegativeFloat = 0.5
    heat_sigma: PositiveFloat = 0.3
    match_radius: PositiveFloat = 0.7
