"""The keys of the propose-and-refine model and its loss. Lengths are in angstrom."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from unraster.configs.encoders import LevelsConfig
from unraster.configs.schema import Section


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
