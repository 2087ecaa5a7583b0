"""The keys of the published Relationformer and its criterion. The defaults are those of its AFM adaptation."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from .schema import ModelConfig, Section

Term = Literal["class", "nodes", "boxes", "cards", "edges"]


class RelationformerConfig(ModelConfig):
    name: str = "relationformer"
    dim: Annotated[int, Field(ge=2, le=3)] = 3
    depths: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=4)] = (4, 4, 16, 4)
    num_feature_levels: PositiveInt = 1
    hidden_dim: PositiveInt = 384
    nheads: PositiveInt = 6
    enc_layers: NonNegativeInt = 6
    dec_layers: PositiveInt = 4
    dim_feedforward: PositiveInt = 1024
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    activation: Literal["relu", "gelu"] = "relu"
    obj_token: Annotated[int, Field(ge=2)] = 80
    rln_token: NonNegativeInt = 1
    dummy_token: NonNegativeInt = 0
    rln_attn: bool = True

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.dim == 3 and self.nheads not in (6, 26):
            raise ValueError("in 3D each head starts out towards a neighbouring cell, so nheads must be 6 or 26")
        if self.hidden_dim % self.nheads:
            raise ValueError(f"hidden_dim must be a multiple of nheads, which is {self.nheads}")
        return self


class RelationformerLoss(Section):
    terms: Annotated[tuple[Term, ...], Field(min_length=1)] = ("class", "nodes", "boxes", "cards", "edges")
    w_class: NonNegativeFloat = 3.0
    w_node: NonNegativeFloat = 2.0
    w_bbox: NonNegativeFloat = 3.0
    w_card: NonNegativeFloat = 1.0
    w_edge: NonNegativeFloat = 4.0
    c_class: NonNegativeFloat = 2.0
    c_node: NonNegativeFloat = 5.0
    no_object: NonNegativeFloat = 1.0
    pairs: PositiveInt = 120
    positive_pairs: PositiveInt = 40
