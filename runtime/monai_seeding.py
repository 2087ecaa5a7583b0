"""Making MONAI's random transforms follow our seeds.

Each of them draws from a generator of its own, its attribute `R`, which no global seed reaches. They may lie anywhere
in a user's code, so they are not searched for: `R` becomes a descriptor that reseeds a generator on its first use after
each of our seeds.
"""

import functools
import sys
from typing import Any

import numpy as np
from numpy.random import RandomState


def seed_monai(seed: int) -> None:
    """Reseed all of MONAI's random transforms. This does nothing, and imports nothing, unless MONAI is in use."""
    if "monai.transforms" in sys.modules:
        _install_descriptor().reseed(seed)


def _state_key(generator: RandomState) -> bytes:
    """Return a key that is equal for generators that were seeded alike."""
    state: Any = generator.get_state()
    return bytes(state[1][:4].tobytes())


class _GeneratorDescriptor:
    """Stands for `Randomizable.R`. Transforms that were seeded alike, as for an image and its mask, stay in step."""

    def __init__(self) -> None:
        self._shared: dict[str, Any] = {"R": RandomState()}  # for transforms that were never given a generator
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        self._seed = seed
        self._token = object()  # marks the generators that have been seeded since
        self._streams: dict[bytes, int] = {}  # numbered in the order of use, which is the same in every process

    def __get__(self, transform: Any, _: type) -> RandomState:
        attributes = vars(transform) if transform is not None and "R" in vars(transform) else self._shared
        if attributes.get("_seeded_for") is not self._token:
            if "_first_state" not in attributes:
                attributes["_first_state"] = _state_key(attributes["R"])
                attributes["R"] = RandomState()
            stream = self._streams.setdefault(attributes["_first_state"], len(self._streams))
            attributes["R"].seed([*divmod(self._seed, 2**32), stream])
            attributes["_seeded_for"] = self._token
        return attributes["R"]

    def __set__(self, transform: Any, generator: RandomState) -> None:
        """A generator that a dataset seeds by itself holds until our next seed."""
        vars(transform).update(R=generator, _seeded_for=self._token, _first_state=_state_key(generator))


@functools.cache
def _install_descriptor() -> _GeneratorDescriptor:
    from monai.transforms import Randomizable

    set_state = Randomizable.set_random_state

    def set_random_state(self: Any, seed: int | None = None, state: RandomState | None = None) -> Any:
        """Without either, MONAI would seed from the operating system, as every new `Compose` does."""
        return set_state(self, np.random.randint(2**31) if seed is None and state is None else seed, state)

    Randomizable.set_random_state = set_random_state  # type: ignore[method-assign]
    Randomizable.R = descriptor = _GeneratorDescriptor()  # type: ignore[assignment]
    return descriptor
