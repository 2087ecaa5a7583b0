"""The keys of the image encoders that the models of several jobs share."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from unraster.configs.schema import AbsolutePath, ModelConfig

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=6)]


class UNetConfig(ModelConfig):
    """The keys of a model with a U-Net encoder."""

    widths: Widths = (48, 64)
    """Number of channels at each level of the U-Net. Each level halves the resolution."""
    blocks: tuple[NonNegativeInt, ...] = (1, 3)
    """Number of residual blocks at each level of the U-Net."""
    norm: Literal["batch", "group"] = "batch"
    """Normalisation layer. Group norm does not depend on the batch size."""

    @model_validator(mode="after")
    def _blocks_for_each_level(self) -> Self:  # a subclass replaces this check by using the same name
        if len(self.blocks) != len(self.widths):
            raise ValueError(f"widths has {len(self.widths)} levels and blocks {len(self.blocks)}; give both for each")
        return self


class EncoderConfig(UNetConfig):
    """The keys of a model whose U-Net encoder may have a pretrained backbone."""

    may_change_on_resume = ("backbone_weights",)

    stride: Annotated[int, Field(ge=1, le=16)] = 4
    """Output stride of the encoder, in pixels per cell."""
    backbone: str | None = None
    """Name of a pretrained timm backbone, for 2D images. If null, a small U-Net is trained from scratch."""
    backbone_weights: AbsolutePath | None = None
    """Local file of the backbone's weights. If unset, they come from the Hugging Face hub."""


class BackboneConfig(ModelConfig):
    """The keys of a model that is built on a timm network."""

    may_change_on_resume = ("backbone_weights",)

    backbone: str = "resnet18"
    """Name of the timm network to use as the backbone."""
    pretrained: bool = True
    """Start the backbone from its pretrained weights."""
    backbone_weights: AbsolutePath | None = None
    """Local file of the backbone's weights. If unset, they come from the Hugging Face hub."""
