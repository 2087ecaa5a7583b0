"""Makes MONAI's random transforms follow our seeds.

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
    """Does nothing, and imports nothing, unless MONAI is in use."""
    if "monai.transforms" in sys.modules:
        _installed().begin(seed)


def _state_key(generator: RandomState) -> bytes:
    """Equal for generators that were seeded alike."""
    state: Any = generator.get_state()
    return bytes(state[1][:4].tobytes())


class _Generators:
    """Transforms that were seeded alike, as those of an image and its mask are, keep drawing the same numbers."""

    def __init__(self) -> None:
        self._shared: dict[str, Any] = {"R": RandomState()}  # for transforms that were never given a generator
        self.begin(0)

    def begin(self, seed: int) -> None:
        self._seed, self._period = seed, object()
        self._streams: dict[bytes, int] = {}  # numbered in the order of use, which is the same in every process

    def __get__(self, transform: Any, _: type) -> RandomState:
        own = vars(transform) if transform is not None and "R" in vars(transform) else self._shared
        if own.get("_seeded_for") is not self._period:
            if "_first_state" not in own:
                own["_first_state"], own["R"] = _state_key(own["R"]), RandomState()
            stream = self._streams.setdefault(own["_first_state"], len(self._streams))
            own["R"].seed([*divmod(self._seed, 2**32), stream])
            own["_seeded_for"] = self._period
        return own["R"]

    def __set__(self, transform: Any, generator: RandomState) -> None:
        """What a dataset seeds by itself holds until our next seed."""
        vars(transform).update(R=generator, _seeded_for=self._period, _first_state=_state_key(generator))


@functools.cache
def _installed() -> _Generators:
    from monai.transforms import Randomizable

    set_state = Randomizable.set_random_state

    def set_random_state(self: Any, seed: int | None = None, state: RandomState | None = None) -> Any:
        """Without either, MONAI would seed from the operating system, as every new `Compose` does."""
        return set_state(self, np.random.randint(2**31) if seed is None and state is None else seed, state)

    Randomizable.set_random_state = set_random_state  # type: ignore[method-assign]
    Randomizable.R = generators = _Generators()  # type: ignore[assignment]
    return generators
