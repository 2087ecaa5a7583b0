"""unraster beside a U-Net and a skeleton, at equal training time, on roads, retinas and generated vessel trees.

    python benchmarks/networks.py FOLDER --massachusetts DIR --chase DIR --minutes 3 --seeds 0 1

The two train side by side on a core each; prediction is timed afterwards, one at a time. Settings are chosen on the
validation images, and the table is of test images. Finished runs in FOLDER are not repeated.
"""

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
from timing import python, validations

from unraster.dataloading.centerlines.synthetic.drawing import draw_tubes
from unraster.dataloading.centerlines.synthetic.vessels import VOXEL, write_vessels
from unraster.graphs.formats import read_graph

COMMAND = Path(__file__).with_name("unet_skeleton.py")
METHODS = {"unraster": (), "U-Net and skeleton": ("task", "unet_skeleton")}


class Case(NamedTuple):
    recipe: str
    overrides: tuple
    images: Path  # to test on
    truth: Path
    tolerances: tuple


def massachusetts(source: Path, _: Path) -> Case:
    """Its own validation crops are the test set. A fifth of the others, by source tile, is for validation."""
    data = ("data.data_path", source / "train", "data.subject", r"^\d+")
    return Case("roads", data, source / "val/images", source / "val/masks", ("--snap", 5, "--spacing", 50))


def chase(source: Path, folder: Path) -> Case:
    """By child, and against the first observer."""
    for part, children in {"train": range(1, 7), "val": (7, 8), "test": range(9, 15)}.items():
        for image in (each for child in children for each in source.glob(f"images/Image_{child:02}?.jpg")):
            masks = {
                kind: source / f"masks/{image.stem}_{who}HO.png" for kind, who in (("masks", "1st"), ("second", "2nd"))
            }
            for kind, file in {"images": image, **masks}.items():
                if not (link := folder / part / kind / f"{image.stem}{file.suffix}").exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(file.absolute())
    return Case(
        "vessels",
        ("data.data_path", folder),
        folder / "test/images",
        folder / "test/masks",
        ("--snap", 5, "--spacing", 50),
    )


def trees(_: object, folder: Path) -> Case:
    """Each method learns from exact labels of its own kind."""
    for seed, (part, count) in enumerate({"train": 24, "val": 10, "test": 20}.items()):
        if not (masks := folder / part / "masks").exists():
            write_vessels(folder / part, count, seed)
            masks.mkdir()
            for file in (folder / part / "graphs").iterdir():
                mask = (
                    draw_tubes(read_graph(file).map_points(lambda points: points / VOXEL, 1 / VOXEL), (96,) * 3) > 0.5
                )
                nibabel.save(
                    nibabel.Nifti1Image(255 * mask.T.astype(np.uint8), np.diag([VOXEL] * 3 + [1])),
                    masks / f"{file.stem}.nii",
                )
    return Case(
        "vessels",
        ("data.data_path", folder, "data.labels_in", "graphs"),
        folder / "test/images",
        folder / "test/graphs",
        ("--snap", 1.5, "--spacing", 15),
    )


def apls(predicted: Path, case: Case) -> float:
    return json.loads(
        python(COMMAND, "score", predicted, case.truth, "--metrics", "apls", "--json", *case.tolerances).out
    )["apls"]


def train(case: Case, folder: Path, method: str, name: str, seed: int, minutes: float) -> Path:
    if not (run := folder / "runs" / f"{name}_{seed}").exists():
        settings = ("data.seed", seed, "train.max_minutes", minutes, "train.validation", "at_end", "log.exp_name", name)
        overrides = (*case.overrides, *METHODS[method], *settings, "train.save_path", folder)
        python(COMMAND, "train", "--config", case.recipe, "--override", *overrides)
    return run


def train_and_score(case: Case, folder: Path, method: str, seed: int, minutes: float) -> dict:
    name = method.split()[0]
    run, graphs = train(case, folder, method, name, seed, minutes), folder / f"{name}_{seed}.jsonl"
    if not graphs.exists():
        python(COMMAND, "predict", run, case.images, "--out", graphs)
    (last,) = validations(run)
    return {"run": run, "apls": apls(graphs, case), "steps": last["step"], "seconds": last["seconds"]}


def milliseconds_an_image(run: Path, case: Case, folder: Path) -> float:
    """From file to file: the slope between a command on the test images and one on four times as many."""
    few, many = (
        min(
            python(
                COMMAND, "predict", run, *[case.images] * times, "--out", folder / "timed.jsonl", "--overwrite"
            ).seconds
            for _ in range(2)
        )
        for times in (1, 4)
    )
    return 1000 * (many - few) / (3 * len(list(case.images.iterdir())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--massachusetts", type=Path, help="with train/ and val/, each of images/ and masks/")
    parser.add_argument("--chase", type=Path, help="with images/ and masks/")
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--no-timing", action="store_true")
    arguments = parser.parse_args()
    print("| data | method | training | steps | APLS by seed | mean | less error | prediction |\n" + "|---" * 8 + "|")
    for prepare, source in ((massachusetts, arguments.massachusetts), (chase, arguments.chase), (trees, True)):
        if not source:
            continue
        folder = arguments.folder / prepare.__name__
        case, results = prepare(source, folder / "data"), {method: [] for method in METHODS}
        for seed in arguments.seeds:
            with ThreadPoolExecutor() as pool:
                jobs = {
                    method: pool.submit(train_and_score, case, folder, method, seed, arguments.minutes)
                    for method in METHODS
                }
            for method, job in jobs.items():
                results[method].append(job.result())
        means = {
            method: {key: statistics.mean(run[key] for run in runs) for key in ("apls", "steps", "seconds")}
            for method, runs in results.items()
        }
        for method, runs in results.items():
            mean, each = means[method], ", ".join(f"{run['apls']:.3f}" for run in runs)
            gain = f"{1 - (1 - mean['apls']) / (1 - means['U-Net and skeleton']['apls']):.0%}" * (method == "unraster")
            speed = "" if arguments.no_timing else f"{milliseconds_an_image(runs[0]['run'], case, folder):.0f} ms"
            cells = (
                prepare.__name__,
                method,
                f"{mean['seconds']:.0f} s",
                f"{mean['steps']:.0f}",
                each,
                f"{mean['apls']:.3f}",
                gain,
                speed,
            )
            print(f"| {' | '.join(cells)} |", flush=True)
        if prepare is chase:
            print(f"| chase | the second observer | | | | {apls(case.truth.with_name('second'), case):.3f} | | |")


if __name__ == "__main__":
    main()
