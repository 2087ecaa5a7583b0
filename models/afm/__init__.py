"""Models that find the molecule in a stack of AFM images."""

from unraster.models.afm.base import AfmModel

__all__ = ["AfmModel"]
