"""What `predict` tells the user about AFM inputs, without repeating itself for each of many."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from unraster.graphs.graph import Graph

_MAX_GAP = 4.0  # angstrom along x or y without an atom, within one molecule


class InputNotes:
    """Notes on what had to be assumed. Each is printed for the first input that it applies to, then only counted."""

    def __init__(self, print_notes: Callable[[Iterable[str]], None]) -> None:
        self._print_notes = print_notes
        self._counts: Counter[str] = Counter()  # by the note without its path
        self._has_warned_of_gaps = False

    def add(self, path: Path, notes: Iterable[str]) -> None:
        """Take the notes on the input `path`."""
        for note in notes:
            text = note.replace(str(path), "")
            self._counts[text] += 1
            if self._counts[text] == 1:
                self._print_notes([note])

    def warn_of_gaps(self, path: Path, molecule: Graph) -> None:
        """Warn once of molecules that lie apart. The network sees only an atom's surroundings, not both."""
        if self._has_warned_of_gaps or len(molecule.positions) < 2:
            return
        if np.diff(np.sort(molecule.positions[:, :2], 0), axis=0).max() > _MAX_GAP:
            self._has_warned_of_gaps = True
            consequence = "Each has its own top near z = 0, so their heights cannot be compared."
            self._print_notes([f"{path} shows molecules that lie apart. {consequence}"])

    def summarise_repeats(self) -> list[str]:
        """Return a line for each note that applied to more than one input."""
        repeated = {text: count for text, count in self._counts.items() if count > 1}
        return [f"As for the first, for {count - 1} more input(s): ...{text}" for text, count in repeated.items()]
