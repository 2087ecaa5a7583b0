"""The keys of the propose-and-refine model and its loss. Lengths are in angstrom."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from unraster.configs.encoders import UNetConfig
from unraster.configs.schema import Section


class ProposeRefineConfig(UNetConfig):
    name: str = "propose_refine"
    cell_size: PositiveFloat = 0.5
    """Cell size of the finest feature map in angstrom, rounded to whole pixels."""
    queries: Annotated[int, Field(ge=8)] = 32
    """Number of heat map peaks that training refines; raised if the data needs more."""
    token_width: Annotated[int, Field(gt=0, multiple_of=4)] = 64
    """Hidden size of the transformer's tokens."""
    layers: PositiveInt = 3
    """Number of transformer layers."""
    sight: PositiveFloat = 8.0
    """Range of a query's attention, in angstrom."""
    min_distance: NonNegativeFloat = 0.7
    """Non-maximum suppression distance between peaks of one heat map, in angstrom."""


class LossConfig(Section):
    heat: NonNegativeFloat = 1.0
    """Weight of the heat map loss."""
    cell_position: NonNegativeFloat = 6.0
    """Weight of the dense head's position loss."""
    cell_label: NonNegativeFloat = 1.5
    """Weight of the dense head's classification loss."""
    position: NonNegativeFloat = 7.0
    """Weight of the refined atoms' position loss."""
    label: NonNegativeFloat = 1.5
    """Weight of the refined atoms' classification loss."""
    hint: NonNegativeFloat = 1.0
    """Weight of the auxiliary loss on partial charges."""
    score: NonNegativeFloat = 1.0
    """Weight of the refined atoms' confidence loss."""
    edge: NonNegativeFloat = 0.5
    """Weight of the bond loss."""
    depth_weight: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Factor on errors in height, against sideways ones, in matching and in the position losses."""
    heat_sigma: PositiveFloat = 0.3
    """Standard deviation of an atom's Gaussian on the heat map, in angstrom."""
    match_radius: PositiveFloat = 0.7
    """Greatest distance at which a query is matched to an atom, in angstrom."""
