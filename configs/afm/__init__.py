"""The config keys of the AFM task and its models."""

from unraster.configs.afm.schema import AfmConfig

__all__ = ["AfmConfig"]
