"""Models that find the objects in a photograph, and the predicates between them."""

from unraster.losses.scenes import SceneOutput
from unraster.models.scenes.base import SceneModel

__all__ = ["SceneModel", "SceneOutput"]
