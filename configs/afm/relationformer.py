"""The keys of the published Relationformer and its criterion. The defaults are those of its AFM adaptation."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from unraster.configs.afm.schema import AfmTrain, AugmentConfig
from unraster.configs.schema import ModelConfig, OptimizerName, Section

Term = Literal["class", "nodes", "boxes", "cards", "edges"]


class RelationformerConfig(ModelConfig):
    name: str = "relationformer"
    dim: Annotated[int, Field(ge=2, le=3)] = 3
    """3: MONAI's SE-ResNet on the stack as a volume. 2: torchvision's ResNet. Both start at random"""
    depths: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=4)] = (4, 4, 16, 4)
    """bottlenecks in each stage. Four stages have a stride of 32; each one fewer halves it"""
    num_feature_levels: PositiveInt = 1
    """maps that attention reads: the last stages from stride 8 on, then coarser ones"""
    hidden_dim: PositiveInt = 384
    """the transformer's width"""
    nheads: PositiveInt = 6
    """attention heads; in 3D, 6 or 26"""
    enc_layers: NonNegativeInt = 6
    """of its encoder"""
    dec_layers: PositiveInt = 4
    """of its decoder"""
    dim_feedforward: PositiveInt = 1024
    """the width of their MLPs"""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """in them"""
    activation: Literal["relu", "gelu"] = "relu"
    """in them"""
    obj_token: Annotated[int, Field(ge=2)] = 80
    """the most atoms in a sample"""
    rln_token: NonNegativeInt = 1
    """relation tokens"""
    dummy_token: NonNegativeInt = 0
    """tokens with no head"""
    rln_attn: bool = True
    """a relation token sees the image only through the other tokens"""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.dim == 3 and self.nheads not in (6, 26):
            raise ValueError("in 3D each head starts out towards a neighbouring cell, so nheads must be 6 or 26")
        if self.hidden_dim % self.nheads:
            raise ValueError(f"hidden_dim must be a multiple of nheads, which is {self.nheads}")
        return self


class RelationformerLossConfig(Section):
    terms: Annotated[tuple[Term, ...], Field(min_length=1)] = ("class", "nodes", "boxes", "cards", "edges")
    """that are computed"""
    w_class: NonNegativeFloat = 3.0
    """weight of `class`"""
    w_node: NonNegativeFloat = 2.0
    """of `nodes`"""
    w_bbox: NonNegativeFloat = 3.0
    """of `boxes`"""
    w_card: NonNegativeFloat = 1.0
    """of `cards`"""
    w_edge: NonNegativeFloat = 4.0
    """of `edges`"""
    c_class: NonNegativeFloat = 2.0
    """weight of the matcher's cost of class"""
    c_node: NonNegativeFloat = 5.0
    """and of position"""
    no_object: NonNegativeFloat = 1.0
    """the weight of an unmatched token in `class`"""
    pairs: PositiveInt = 120
    """trained on in a sample"""
    positive_pairs: PositiveInt = 40
    """the most true edges among them"""


class PublishedTrain(AfmTrain):
    optimizer: OptimizerName = "adamw"
    base_lr: PositiveFloat = 1e-4
    warmup_lr: NonNegativeFloat = 1e-9
    weight_decay: NonNegativeFloat = 1e-4
    clip_grad: NonNegativeFloat = 0.0


class PublishedAugment(AugmentConfig):
    """None at all."""

    rotate: bool = False
    mirror: bool = False
    window: None = None  # the model sees whole stacks
    noise: NonNegativeFloat = 0.0
    background: NonNegativeFloat = 0.0
    blank_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
