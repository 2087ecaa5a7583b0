"""Which of these molecules does a scan show? This is `unraster identify` and `unraster.identify`."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem

from unraster.configs.afm.elements import SYMBOLS
from unraster.configs.afm.options import IdentifyOptions
from unraster.dataloading.afm.fit.ranking import RankedFit, Ranking, rank_molecules
from unraster.dataloading.afm.fit.target import prepare_target
from unraster.dataloading.afm.measured import open_measured_scan
from unraster.dataloading.afm.simulate.molecules import Molecule, parse_smiles_list, read_all
from unraster.dataloading.afm.simulate.sites import TIPS
from unraster.errors import InputError, OptionName, format_list, keyword_name, raise_faults
from unraster.graphs.formats.molecules import Sdf, Xyz
from unraster.graphs.interop import PublicGraph
from unraster.inference.afm.page import render_page
from unraster.inference.api import paths_or_array
from unraster.runtime.files import require_new, write_bytes
from unraster.tasks.options import validate_options

OUTPUT_NAMES = ("identify.html", "fits.sdf", "fits.xyz")
MAX_CANDIDATES = 1000
_NOTABLY_OFF_SCAN = 0.15  # a share of the atoms
_PART_OF_SCAN = 0.5  # a note says where a smaller part than this lies


@dataclass(frozen=True, eq=False)
class Candidate:
    """One molecule, and how well its simulation can be made to match the scan."""

    label: str  # the SMILES as it was given; for a file of coordinates, the SMILES or else the place there
    name: str  # beside the SMILES in its file
    score: float  # at most 1, and higher is better
    margin: float  # how much worse it fits than the best: the logarithm of the ratio of their 1 - score
    tied: bool  # whether it is one of several at the top whose margins are too small to mean anything
    graph: PublicGraph  # the fitted atoms and bonds, in the scan's frame


@dataclass(frozen=True, eq=False)
class Identification:
    """The result of `identify`. Printing it gives the notes, the table and the conclusion."""

    source: str
    candidates: list[Candidate]  # the best first; empty for a blank scan
    scores: dict[str, float]  # by label, with every spelling of a molecule that was given twice
    faults: list[str]  # a message for each candidate that could not be read or built
    notes: list[str]  # on what had to be assumed about the scan
    ranking: Ranking | None = field(repr=False)  # with the simulated images

    @property
    def best(self) -> Candidate | None:
        """The winner. It is None if the scan is blank, if no candidate explains it, or if several are tied."""
        return self._leaders[0] if len(self._leaders) == 1 else None

    @property
    def conclusion(self) -> str:
        """What the ranking means, in a sentence or two."""
        if self.ranking is None:
            return f"{self.source} shows nothing but noise or a plane, so no candidate was fitted."
        if not self._leaders:
            return (
                f"No candidate explains {self.source}: the best score is {self.candidates[0].score:.3f}, and this scan "
                f"needs {self.ranking.least_score:.3f}. It may show another molecule, several that touch, or no bonds. "
                "Check also its pixel size, the order of its slices, and that a bright pixel means repulsion."
            )
        caution = (
            " The fit is only fair, as that of a wrong molecule can be: look at the residual."
            if self.ranking.is_only_fair
            else ""
        )
        if not self.best:
            return (
                f"These {len(self._leaders)} are tied, as a margin below {self.ranking.tie_margin:.2f} means nothing: "
                f"{format_list([candidate.name or candidate.label for candidate in self._leaders])}.{caution}"
            )
        winner = self.best.name or self.best.label
        if len(self.candidates) == 1:
            return f"{winner} fits the scan. Give other candidates too, as a similar molecule may fit as well.{caution}"
        return f"{winner} fits best, by more than a tie. A molecule that is not listed may fit too.{caution}"

    def __str__(self) -> str:
        return "\n".join([*self.notes, *(f"Not ranked: {fault}" for fault in self.faults), self.table()])

    def table(self) -> str:
        """Return the ranking as text, followed by the conclusion."""
        lines = ["rank  score  margin      candidate"] if self.candidates else []
        for rank, candidate in enumerate(self.candidates, 1):
            mark = "tie" if candidate.tied else ""
            line = (
                f"{rank:4} {candidate.score:6.3f} {candidate.margin:7.2f} {mark:3}  {candidate.label}  {candidate.name}"
            )
            lines.append(line.rstrip())
        return "\n".join([*lines, self.conclusion])

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the page identify.html, and the fitted geometries as fits.sdf and fits.xyz, the best first."""
        page, sdf, xyz = paths = [Path(folder, name) for name in OUTPUT_NAMES]
        require_new(paths, overwrite, "in Python overwrite=True")
        fits = self.ranking.fits if self.ranking else []
        records = [_to_sdf(entry, candidate) for entry, candidate in zip(fits, self.candidates, strict=True)]
        write_bytes(sdf, "".join(records).encode())
        write_bytes(xyz, "".join(Xyz().encode(candidate.graph) for candidate in self.candidates).encode())
        labels = [candidate.label for candidate in self.candidates]
        html = render_page(self.source, self.conclusion, [*self.notes, *self.faults], self.ranking, labels)
        write_bytes(page, html.encode(errors="replace"))

    @property
    def _leaders(self) -> list[Candidate]:
        """The best candidate and those that are tied with it, or none if the scan is not explained."""
        return self.candidates[: self.ranking.leader_count] if self.ranking else []


def identify(scan: Any, candidates: str | os.PathLike[str] | Iterable[str], **options: Any) -> Identification:
    """Fit each candidate's simulation to a scan, and rank them.

    `scan` is a file, a folder, a list of files or an array, of one image or a series. `candidates` is a file of
    molecules, or a list of SMILES. The options are the flags of `unraster identify`, such as `pixel_size` and `tip`.
    """
    if isinstance(candidates, str | os.PathLike):
        molecules, faults = read_candidates([Path(candidates)])
    else:
        molecules, faults = parse_smiles_list(candidates)
    paths, array = paths_or_array(scan)
    checked = validate_options(IdentifyOptions, options, keyword_name)
    return identify_molecules(paths, array, molecules, faults, checked, keyword_name)


def read_candidates(paths: Sequence[Path]) -> tuple[list[Molecule], list[str]]:
    """Return the molecules of the files, and a message for each bad one. A file that is not there is an InputError."""
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"{path} is no file. Put the candidates in a file, one SMILES a line, or in Python in a list."
            )
    return read_all(paths)


def identify_molecules(
    paths: Sequence[Path],
    array: np.ndarray | None,
    molecules: Sequence[Molecule],
    faults: list[str],
    options: IdentifyOptions,
    option_name: OptionName,
) -> Identification:
    """Rank `molecules` for the scan in `paths` or `array`. `faults` are those of the candidates that were not read."""
    if not molecules:
        raise_faults(faults or ["There are no candidates. Give at least one SMILES."], 20)
    if len(molecules) > MAX_CANDIDATES:
        raise InputError(
            f"There are {len(molecules)} candidates, and each takes a second. Give up to {MAX_CANDIDATES}."
        )
    scan = open_measured_scan(paths, array, options, option_name)
    target = prepare_target(scan.stack, scan.heights, scan.frame)
    if target is None:
        return Identification(str(scan.path), [], {}, faults, scan.notes, None)

    spellings: dict[object, list[Molecule]] = {}
    for molecule in molecules:  # or a molecule that is listed twice would tie with itself
        spellings.setdefault(_identity(molecule), []).append(molecule)
    ranking = rank_molecules(list(spellings.values()), target, TIPS[options.tip], options.workers)
    faults = faults + ranking.faults
    if not ranking.fits:
        raise_faults(faults, 20)
    scores: dict[str, float] = {}
    for entry in ranking.fits:
        for molecule in spellings[_identity(entry.molecule)]:
            scores.setdefault(_label(molecule), round(entry.fit.score, 5))
    candidates = [_to_candidate(entry, scan.path, ranking.is_tied(entry)) for entry in ranking.fits]
    notes = list(scan.notes)
    for first, *others in spellings.values():
        notes += [f"{other.location} is the molecule of {first.location} again." for other in others if not other.given]
    off_scan = np.abs(ranking.fits[0].fit.on_image - target.origin - target.size / 2) > target.size / 2
    if (share := off_scan.any(1).mean()) > _NOTABLY_OFF_SCAN:
        notes.append(f"The best fit has {share:.0%} of its atoms off the scan, so only the rest was compared.")
    if math.prod(ranking.target.shape) < _PART_OF_SCAN * math.prod(target.shape):
        x, y = candidates[0].graph.positions[:, :2].mean(0)
        notes.append(f"Only the part around x = {x:.0f}, y = {y:.0f} angstrom was fitted. To fit another, cut it out.")
    return Identification(str(scan.path), candidates, scores, faults, notes, ranking)


def _identity(molecule: Molecule) -> object:
    """Coordinates have their own order of atoms, so they are not grouped with a SMILES alone."""
    return molecule.smiles or molecule.location, molecule.given is None


def _label(molecule: Molecule) -> str:
    return molecule.text or molecule.smiles or molecule.location


def _to_candidate(entry: RankedFit, source: Path, tied: bool) -> Candidate:
    molecule, geometry, score = entry.molecule, entry.fit.geometry, round(entry.fit.score, 5)
    attributes = {"source": str(source), "unit": "angstrom", "candidate": _label(molecule), "score": score}
    graph = PublicGraph(geometry.positions, np.array(SYMBOLS)[geometry.numbers], geometry.bonds, attributes=attributes)
    return Candidate(_label(molecule), molecule.name, score, entry.margin, tied, graph)


def _to_sdf(entry: RankedFit, candidate: Candidate) -> str:
    """A SMILES tells the bond orders. Coordinates alone do not."""
    if entry.molecule.given:
        return Sdf().encode(candidate.graph)
    molecule = Chem.AddHs(Chem.MolFromSmiles(entry.molecule.smiles))
    conformer = Chem.Conformer(molecule.GetNumAtoms())
    conformer.SetPositions(candidate.graph.positions)
    molecule.AddConformer(conformer)
    molecule.SetProp("_Name", " ".join(candidate.name.split()) or candidate.label)
    molecule.SetDoubleProp("score", candidate.score)
    return str(Chem.SDWriter.GetText(molecule))
