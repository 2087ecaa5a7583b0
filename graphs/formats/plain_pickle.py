"""Pickles of containers and numbers, read without running anything that they name."""

import pickle
import re
from typing import IO, Any

import numpy as np

from unraster.graphs.read_errors import FormatError


class _DtypeStandIn:
    """Stands in for a NumPy dtype."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code
        self.byte_order = "<"

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = ">" if state[1] == ">" else "<"

    def to_floats(self, stored: bytes | str) -> list[float]:
        if not re.fullmatch("[iuf][1248]", self.code):
            raise FormatError(f"it holds NumPy values of type {self.code!r}, where plain numbers belong")
        raw = stored.encode("latin1") if isinstance(stored, str) else stored
        return np.frombuffer(raw, self.byte_order + self.code).astype(float).tolist()


class _ArrayStandIn(list[Any]):
    """Stands in for a NumPy array, as a flat list."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, _, dtype, _, stored = state
        self.extend(stored if isinstance(stored, list) else dtype.to_floats(stored))


def load_plain_pickle(file: IO[bytes], cure: str) -> Any:
    """Unpickle containers, text and numbers without importing anything. NumPy arrays come back as flat lists of floats.

    A pickle that names any other class or function raises a FormatError, whose message ends with `cure`.
    """
    stand_ins: dict[str, Any] = {
        "numpy.dtype": _DtypeStandIn,
        "numpy.ndarray": None,
        "numpy.core.multiarray.scalar": lambda dtype, stored: dtype.to_floats(stored)[0],
        "numpy.core.multiarray._reconstruct": lambda *_: _ArrayStandIn(),
        "_codecs.encode": lambda text, _: text,
        "collections.defaultdict": lambda *_: {},
        "builtins.list": list,
        "__builtin__.list": list,
    }

    class DataOnlyUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            full_name = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
            if full_name not in stand_ins:
                raise FormatError(f"reading it would run {module}.{name}, and no code in a data file is run. {cure}")
            return stand_ins[full_name]

    return DataOnlyUnpickler(file, encoding="latin1").load()
