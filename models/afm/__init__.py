"""Models that find the molecule in a stack of AFM images.

A built-in model is one module here, with a class that is registered in `base.MODELS`. A user's model derives from
`AfmModel` or from `propose_refine.ProposeRefine`, and is picked with `model.name file.py:Class`.
"""

from unraster.models.afm.base import AfmModel

__all__ = ["AfmModel"]
