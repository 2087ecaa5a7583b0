"""What `predict` tells the user about AFM inputs, without repeating itself for each of many."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from unraster.graphs.graph import Graph
from unraster.tasks.afm.task import AfmTask

_WIDEST_GAP = 4.0  # angstrom along x or y without an atom, within one molecule
_APART = " shows molecules that lie apart. Each has its own top near z = 0, so their heights cannot be compared."


class Notes:
    """What had to be assumed of inputs. Each note is said for the first that it applies to, and then only counted."""

    def __init__(self, task: AfmTask) -> None:
        self._task, self._uses = task, Counter[str]()
        self.checked = False  # once it is, inputs are opened for the second time

    def of_input(self, path: Path, notes: Sequence[str]) -> None:
        for note in () if self.checked else notes:
            self._add(path, note)

    def of_molecule(self, path: Path, molecule: Graph) -> None:
        """The network sees only an atom's surroundings, so it cannot compare the heights of what lies far apart."""
        places = molecule.positions[:, :2]
        if _APART not in self._uses and len(places) > 1 and np.diff(np.sort(places, 0), axis=0).max() > _WIDEST_GAP:
            self._add(path, f"{path}{_APART}")

    def repeats(self) -> list[str]:
        return [
            f"As for the first, for {uses - 1} more input(s): ...{note}"
            for note, uses in self._uses.items()
            if uses > 1
        ]

    def _add(self, path: Path, note: str) -> None:
        self._uses[kind := note.replace(str(path), "")] += 1
        if self._uses[kind] == 1:
            self._task.print_notes([note])
