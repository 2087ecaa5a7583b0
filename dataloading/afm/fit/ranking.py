"""Ranking candidate molecules by their fits to a scan, and saying how much the ranking means."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from unraster.dataloading.afm.fit.fitting import Fit, RoughFit, fit_finely, fit_like, fit_roughly, locate_molecule
from unraster.dataloading.afm.fit.search import Pose
from unraster.dataloading.afm.fit.target import Target
from unraster.dataloading.afm.simulate.geometry import Geometry
from unraster.dataloading.afm.simulate.molecules import Molecule
from unraster.dataloading.afm.simulate.sites import Tip
from unraster.errors import InputError
from unraster.runtime.processes import map_on_cores

# docs/benchmarks.md says how these were calibrated.
TIE_MARGIN, TIE_MARGIN_OF_ONE_IMAGE = 0.2, 0.35
_MIN_SCORE = 0.8
# Any molecule of the right size fits a smooth blob well. So a fit is measured against the scan itself, blurred by
# so many angstrom: the first leaves only its outline, and the second a hint of its rings.
_OUTLINE_BLUR, _RING_BLUR = 1.2, 0.8
MAX_ATOMS = 400  # of a candidate
_TRIAL_STEPS, _HOPELESS_MARGIN = 3, 1.0  # a fit that is so far behind after so many fine steps is not taken further
_MAX_ROUNDS, _MUCH_BETTER = 3, 0.15
_CONFORMERS = 8
_SAME_MOLECULE = 3.0  # angstrom between the centres of poses that are on one molecule of the scan

# A molecule's conformers, and its own fit if that is to be tried.
type _Job = tuple[Sequence[Geometry], RoughFit | None]


class RankedFit(NamedTuple):
    """A candidate with its fit."""

    molecule: Molecule
    fit: Fit
    margin: float  # the logarithm of its misfit over that of the best, where the misfit is 1 less the score


@dataclass(frozen=True, eq=False)
class Ranking:
    """The fits of all candidates to one part of a scan, the best first."""

    target: Target
    fits: list[RankedFit]
    faults: list[str]  # one for each candidate that has no fit

    @property
    def tie_margin(self) -> float:
        """The margin below which a fit is as good as the best. One image leaves the fit more freedom than a series."""
        return TIE_MARGIN if len(self.target.heights) > 1 else TIE_MARGIN_OF_ONE_IMAGE

    @cached_property
    def least_score(self) -> float:
        """The score that a fit needs to explain this scan."""
        return max(_MIN_SCORE, self.target.blurred_score(_OUTLINE_BLUR))

    @property
    def explains_scan(self) -> bool:
        """Whether the best fit has more of the scan than its outline."""
        return bool(self.fits) and self.fits[0].fit.score >= self.least_score

    @property
    def is_only_fair(self) -> bool:
        """Whether the best fit is no better than that of a wrong molecule can be."""
        return self.fits[0].fit.score < self.target.blurred_score(_RING_BLUR)

    @property
    def leader_count(self) -> int:
        """How many of the first fits explain the scan equally well: 1 for a winner, more for a tie, or 0."""
        return sum(entry.margin < self.tie_margin for entry in self.fits) if self.explains_scan else 0

    def is_tied(self, entry: RankedFit) -> bool:
        """Whether `entry` is one of several leaders."""
        return self.leader_count > 1 and entry.margin < self.tie_margin


def rank_molecules(
    molecules: Sequence[Sequence[Molecule]], target: Target, tip: Tip, workers: int | None = None
) -> Ranking:
    """Fit each molecule to the same part of `target`: the surroundings of the place where any of them fits best.

    A molecule is given as all of its entries, which may be spellings of its SMILES or the coordinates of conformers.
    """
    located = list(map_on_cores(partial(_locate, target=target, tip=tip), molecules, workers))
    faults = [result for result in located if isinstance(result, str)]
    built = [
        (entries[0], result) for entries, result in zip(molecules, located, strict=True) if not isinstance(result, str)
    ]
    if not built:
        return Ranking(target, [], faults)
    poses = [pose for _, (_, pose) in built]
    best = max(poses, key=lambda pose: pose.score)
    rivals = [pose for pose in poses if np.linalg.norm(pose.centre - best.centre) < _SAME_MOLECULE]
    target = target.around(np.concatenate([pose.positions[:, :2] for pose in rivals]))

    fits = fit_molecules([conformers for _, (conformers, _) in built], target, tip, workers)
    leader = max(fits, key=lambda fit: fit.score)
    ranked = [RankedFit(molecule, fit, _margin(fit, leader)) for (molecule, _), fit in zip(built, fits, strict=True)]
    return Ranking(target, sorted(ranked, key=lambda entry: entry.margin), faults)


def fit_molecules(molecules: Sequence[Sequence[Geometry]], target: Target, tip: Tip, workers: int | None) -> list[Fit]:
    """Return the fit of each molecule, which is given as its conformers.

    A molecule must not lose for having been caught in a worse minimum. So each first searches by itself, and then also
    starts from the best fit so far. That is repeated for the leading ones while it finds a much better fit.
    """
    rough = list(map_on_cores(partial(fit_roughly, target=target, tip=tip), molecules, workers))
    first = min(range(len(rough)), key=lambda index: rough[index].cost)
    leader = fit_finely(rough[first], target, tip)
    jobs: dict[int, _Job] = dict(enumerate(zip(molecules, rough, strict=True)))
    fits = {first: leader}
    for _ in range(_MAX_ROUNDS):
        results = map_on_cores(partial(_fit_again, leader=leader, target=target, tip=tip), list(jobs.values()), workers)
        for index, fit in zip(jobs, results, strict=True):
            fits[index] = max(fit, fits.get(index, fit), key=lambda fit: fit.score)
        previous, leader = leader, max(fits.values(), key=lambda fit: fit.score)
        if _margin(previous, leader) < _MUCH_BETTER:
            break
        # Those that were near the old leader may gain as much as the new one has.
        jobs = {
            index: (molecules[index], None) for index, fit in fits.items() if _margin(fit, previous) < _HOPELESS_MARGIN
        }
    return [fits[index] for index in range(len(molecules))]


def _fit_again(job: _Job, leader: Fit, target: Target, tip: Tip) -> Fit:
    conformers, own = job
    like_leader = fit_like(conformers, leader, target, tip)
    # The coarse pixels may favour its own start wrongly, so the leader's is tried in any case.
    starts = [like_leader, own] if own and own.cost < like_leader.cost else [like_leader]
    start, fit = max(
        ((start, fit_finely(start, target, tip, _TRIAL_STEPS)) for start in starts), key=lambda pair: pair[1].score
    )
    if _margin(fit, leader) > _HOPELESS_MARGIN:
        return fit
    return fit_finely(start._replace(values=fit.values), target, tip)


def _margin(fit: Fit, best: Fit) -> float:
    return math.log((1 - fit.score) / (1 - best.score))


def _locate(entries: Sequence[Molecule], target: Target, tip: Tip) -> tuple[list[Geometry], Pose] | str:
    """Return a molecule's conformers and its best pose, or why it has none."""
    molecule = entries[0]
    if molecule.atoms > MAX_ATOMS or (molecule.given and molecule.given.lattice is not None):
        return (
            f"{molecule.location}: a candidate is one molecule of up to {MAX_ATOMS} atoms. Give a finite piece of it."
        )
    try:
        conformers = [entry.given for entry in entries if entry.given] or molecule.conformers(most=_CONFORMERS)
    except InputError as error:
        return str(error)
    return conformers, locate_molecule(conformers[0], target, tip)
