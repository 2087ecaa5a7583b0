"""Pickles of containers and numbers, read without running anything that they name."""

import pickle
import re
from typing import IO, Any

import numpy as np

from unraster.graphs.formats.common import FormatError


class _NumberType:
    """Stands in for a NumPy dtype."""

    def __init__(self, code: str, *_: object) -> None:
        self.code, self.order = code, "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if state[1] == ">" else "<"

    def numbers(self, stored: bytes | str) -> list[float]:
        if not re.fullmatch("[iuf][1248]", self.code):
            raise FormatError(f"it holds NumPy values of type {self.code!r}, where plain numbers belong")
        raw = stored.encode("latin1") if isinstance(stored, str) else stored
        return np.frombuffer(raw, self.order + self.code).astype(float).tolist()


class _Array(list[Any]):
    """Stands in for a NumPy array, as a flat list."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, _, kind, _, stored = state
        self.extend(stored if isinstance(stored, list) else kind.numbers(stored))


def load_plain_pickle(file: IO[bytes], cure: str) -> Any:
    """Imports nothing. The few names that numbers need lead to stand-ins, and any other name is refused."""
    known: dict[str, Any] = {
        "numpy.dtype": _NumberType,
        "numpy.ndarray": None,
        "numpy.core.multiarray.scalar": lambda kind, stored: kind.numbers(stored)[0],
        "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
        "_codecs.encode": lambda text, _: text,
        "collections.defaultdict": lambda *_: {},
        "builtins.list": list,
        "__builtin__.list": list,
    }

    class DataOnly(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (wanted := f"{module}.{name}".replace("numpy._core.", "numpy.core.")) not in known:
                raise FormatError(f"reading it would run {module}.{name}, and no code in a data file is run. {cure}")
            return known[wanted]

    return DataOnly(file, encoding="latin1").load()
