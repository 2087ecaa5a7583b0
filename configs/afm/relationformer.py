"""The keys of the published Relationformer and its criterion. The defaults are those of its AFM adaptation."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from unraster.configs.afm.schema import AfmTrain, AugmentConfig
from unraster.configs.schema import ModelConfig, OptimizerName, Section

Term = Literal["class", "nodes", "boxes", "cards", "edges"]


class RelationformerConfig(ModelConfig):
    name: str = "relationformer"
    dim: Annotated[int, Field(ge=2, le=3)] = 3
    """Backbone: 3 is MONAI's 3D SE-ResNet, and 2 is torchvision's ResNet. Neither is pretrained."""
    depths: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=4)] = (4, 4, 16, 4)
    """Bottleneck blocks in each backbone stage. Four stages have stride 32; each one fewer halves it."""
    num_feature_levels: PositiveInt = 1
    """Number of feature maps for attention: the last stages from stride 8, then coarser ones."""
    hidden_dim: PositiveInt = 384
    """Hidden size of the transformer."""
    nheads: PositiveInt = 6
    """Number of attention heads; with `dim: 3`, either 6 or 26."""
    enc_layers: NonNegativeInt = 6
    """Number of transformer encoder layers."""
    dec_layers: PositiveInt = 4
    """Number of transformer decoder layers."""
    dim_feedforward: PositiveInt = 1024
    """Hidden size of the transformer's feed-forward networks."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout probability in the transformer."""
    activation: Literal["relu", "gelu"] = "relu"
    """Activation function of the transformer's feed-forward networks."""
    obj_token: Annotated[int, Field(ge=2)] = 80
    """Number of object tokens, which limits the atoms in a sample."""
    rln_token: NonNegativeInt = 1
    """Number of relation tokens."""
    dummy_token: NonNegativeInt = 0
    """Number of extra tokens that no head reads."""
    rln_attn: bool = True
    """Let relation tokens see the image only through the other tokens."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.dim == 3 and self.nheads not in (6, 26):
            raise ValueError("in 3D each head starts out towards a neighbouring cell, so nheads must be 6 or 26")
        if self.hidden_dim % self.nheads:
            raise ValueError(f"hidden_dim must be a multiple of nheads, which is {self.nheads}")
        return self


class RelationformerLossConfig(Section):
    terms: Annotated[tuple[Term, ...], Field(min_length=1)] = ("class", "nodes", "boxes", "cards", "edges")
    """Loss terms that are computed."""
    w_class: NonNegativeFloat = 3.0
    """Weight of the classification loss, `class`."""
    w_node: NonNegativeFloat = 2.0
    """Weight of the L1 position loss, `nodes`."""
    w_bbox: NonNegativeFloat = 3.0
    """Weight of the generalised IoU loss, `boxes`."""
    w_card: NonNegativeFloat = 1.0
    """Weight of the logged error in the atom count, `cards`."""
    w_edge: NonNegativeFloat = 4.0
    """Weight of the bond loss, `edges`."""
    c_class: NonNegativeFloat = 2.0
    """Weight of the class cost in Hungarian matching."""
    c_node: NonNegativeFloat = 5.0
    """Weight of the position cost in Hungarian matching."""
    no_object: NonNegativeFloat = 1.0
    """Weight of an unmatched token in the classification loss."""
    pairs: PositiveInt = 120
    """Number of token pairs in a sample that the bond loss covers."""
    positive_pairs: PositiveInt = 40
    """Greatest number of true bonds among the sampled pairs."""


class PublishedTrain(AfmTrain):
    """The optimizer settings of the published recipe."""

    optimizer: OptimizerName = "adamw"
    base_lr: PositiveFloat = 1e-4
    warmup_lr: NonNegativeFloat = 1e-9
    weight_decay: NonNegativeFloat = 1e-4
    clip_grad: NonNegativeFloat = 0.0


class PublishedAugment(AugmentConfig):
    """The published recipe has no augmentation."""

    rotate: bool = False
    mirror: bool = False
    window: None = None  # the model sees whole stacks
    noise: NonNegativeFloat = 0.0
    background: NonNegativeFloat = 0.0
    blank_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
