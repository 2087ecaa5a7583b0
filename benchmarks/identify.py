"""How often `identify` ranks the truth first, and how long it takes.

python benchmarks/identify.py measured FOLDER [--values]    # FOLDER has real/ and foreign/ of measured_scans.py
python benchmarks/identify.py simulated [--scenes 200] [--first 0] [--slices 1] [--disorder 0.04]
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from look_alikes import draw_molecule, draw_scene, find_look_alikes
from measured_scans import MEASURED, OTHER_SIMULATORS, SINGLE_SLICES, Case

import unraster
from unraster.configs.afm.simulation import SimulationConfig
from unraster.dataloading.afm.fit.ranking import TIE_MARGIN


def rank(scan: object, truth: str, others: list[str], **options: object) -> tuple[unraster.Identification, float]:
    """Return the result, and the CPU seconds that a candidate took on one core."""
    start = time.process_time()
    result = unraster.identify(scan, [*others, truth], workers=1, **options)
    return result, (time.process_time() - start) / (1 + len(others))


def margin(result: unraster.Identification, truth: str, others: list[str]) -> float:
    """Return how far the best of `others` is behind the truth. It is negative if that one is ahead."""
    best = max((result.scores[other] for other in others), default=math.nan)
    return math.log((1 - best) / (1 - result.scores[truth]))


def rank_case(folder: Path, case: Case, only_slice: int | None) -> tuple[unraster.Identification, float]:
    if only_slice is None:
        return rank(folder / case.file, case.truth, list(case.near_misses))
    file = np.load(folder / case.file)
    size_x, size_y = np.array([file["lengthX"], file["lengthY"]]) / file["data"].shape[:2]
    image = file["data"][..., [only_slice]]
    return rank(image, case.truth, list(case.near_misses), pixel_size=size_x, pixel_size_y=size_y)


def measured(folder: Path, show_values: bool) -> None:
    print("| scan | truth's score | its rank | margin over other elements | over other skeletons | s a candidate |")
    cases = [(name, case, None) for name, case in (MEASURED | OTHER_SIMULATORS).items()]
    cases += [(f"{name}, slice {number}", MEASURED[name], number) for name, number in SINGLE_SLICES.items()]
    values = {}
    for name, case, only_slice in cases:
        result, seconds = rank_case(folder, case, only_slice)
        place = [candidate.label for candidate in result.candidates].index(case.truth)
        margins = [
            margin(result, case.truth, [smiles for smiles, same in case.near_misses.items() if same == same_skeleton])
            for same_skeleton in (True, False)
        ]
        cells = [
            f"{result.scores[case.truth]:.3f}",
            place + 1,
            *(f"{value:.2f}" for value in margins),
            f"{seconds:.1f}",
        ]
        print("", name, *cells, "", sep=" | ", flush=True)
        if only_slice is None:
            values[name] = result.ranking.fits[place].fit.values
    for name, case in MEASURED.items():
        unrelated = [other.truth for other in MEASURED.values() if other is not case]
        result = unraster.identify(folder / case.file, unrelated)
        print(f"{name}, with the other scans' molecules:", *result.scores.values(), result.conclusion)
    if show_values:
        print(*values, sep=" | ")
        for key in dict.fromkeys(key for fitted in values.values() for key in fitted if not key.startswith("shift")):
            print(key, *(f"{fitted[key]:.2f}" if key in fitted else "" for fitted in values.values()), sep=" | ")


def simulated(first: int, scenes: int, slices: int | None, config: SimulationConfig) -> None:
    margins, scores, times, false_winners = [], [], [], []
    for seed in range(first, first + scenes):
        random = np.random.default_rng(seed)
        others: list[str] = []
        while len(others) < 10:
            truth = draw_molecule(random)
            others = find_look_alikes(truth, 10, random)
        stack, pixel_size = draw_scene(truth, slices or int(random.integers(3, 11)), random, config)
        result, seconds = rank(stack, truth, others, pixel_size=pixel_size, order="far-first")
        margins.append(margin(result, truth, others))
        scores.append(result.scores[truth])
        times.append(seconds)
        best, second = sorted((result.scores[other] for other in others), reverse=True)[:2]
        false_winners.append(math.log((1 - second) / (1 - best)) >= TIE_MARGIN)
        rival = max(others, key=result.scores.__getitem__)
        print(
            seed,
            stack.shape,
            f"score {scores[-1]:.3f} margin {margins[-1]:.2f} {seconds:.1f} s",
            truth,
            rival,
            flush=True,
        )
    ahead = np.array(margins)
    print(f"first {(ahead > 0).mean():.3f}, named {(ahead >= TIE_MARGIN).mean():.3f}", end=", ")
    print(f"another named or the truth not tied {(ahead <= -TIE_MARGIN).mean():.3f}")
    print(f"with the truth left out, one look-alike leads by more than a tie in {np.mean(false_winners):.3f}")
    print(f"scores at 1%, 5% and 50%: {np.quantile(scores, [0.01, 0.05, 0.5]).round(3)}")
    print(f"seconds a candidate: median {np.median(times):.2f}, most {max(times):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("measured", "simulated"))
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--values", action="store_true", help="print the fitted values of the true molecules")
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first scene's seed")
    parser.add_argument("--slices", type=int, help="default: 3 to 10")
    parser.add_argument("--disorder", type=float, default=0, help="of single atoms, which the fit does not model")
    parser.add_argument("--neighbours", type=float, default=0, help="the share of scenes with touching molecules")
    arguments = parser.parse_args()
    if arguments.kind == "measured":
        measured(arguments.folder, arguments.values)
    else:
        config = SimulationConfig(varied=True, disorder=arguments.disorder, neighbours=arguments.neighbours)
        simulated(arguments.first, arguments.scenes, arguments.slices, config)


if __name__ == "__main__":
    main()
