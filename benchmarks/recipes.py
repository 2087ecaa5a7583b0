"""What the four further recipes reach on small public data sets.

    python benchmarks/recipes.py DATA OUT [audio grasps matching camvid nyud]

DATA holds audio/fsdd, grasps, pairs/bigearthnet, dense/camvid and dense/nyud; docs/benchmarks.md names their
sources. Every run has one thread. A line of JSON is printed for each, with its scores and its minutes of CPU time.
"""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from timing import unraster

SWIN = "swin_tiny_patch4_window7_224"


def train(recipe: str, out: Path, name: str, settings: dict[str, object]) -> tuple[Path, float]:
    """Never validated, so that no checkpoint is picked on what it is then scored on."""
    keys = {"train.save_path": out, "log.exp_name": name, "train.validation": "never"} | settings
    before = sum(os.times()[2:4])
    unraster("train", "--config", recipe, "--override", *(word for pair in keys.items() for word in pair))
    return out / "runs" / f"{name}_0", (sum(os.times()[2:4]) - before) / 60


def report(name: str, model: Path, data: Path, minutes: float, *more: object) -> None:
    scores = json.loads(unraster("evaluate", model, data, "--json", *more).out)
    shown = {key: round(value, 4) for key, value in scores.items() if value is not None and not key.startswith("loss")}
    print(json.dumps({"run": name, "minutes": round(minutes, 1)} | shown), flush=True)


def audio(data: Path, out: Path) -> None:
    """Take 5 of every speaker and digit is unseen."""
    with (data / "audio/fsdd/labels.csv").open() as file:
        rows = [
            (data.absolute() / "audio/fsdd/recordings" / row["filename"], row["label"]) for row in csv.DictReader(file)
        ]
    for name, held_out in (("seen.csv", False), ("unseen.csv", True)):
        lines = [f"{path},{label}\n" for path, label in rows if path.stem.endswith("_5") == held_out]
        (out / name).write_text("filename,label\n" + "".join(lines))
    settings = {"data.data_path": out / "seen.csv", "data.val_path": out / "seen.csv", "train.max_steps": 500}
    run, minutes = train("audio", out, "digits", settings)
    report("digits", run, out / "unseen.csv", minutes)


def grasps(data: Path, out: Path) -> None:
    """Every object is unseen at the scale 0.1. The control takes the same steps, with no penetration stage."""
    for file in (data / "grasps/npz").glob("*.npz"):
        arrays = dict(np.load(file))
        for name, held_out in (("seen", False), ("unseen", True)):
            rows = np.isclose(arrays["scale"], 0.1) == held_out
            (out / name).mkdir(exist_ok=True)
            np.savez(
                out / name / file.name,
                **arrays | {key: arrays[key][rows] for key in ("translation", "euler", "joints", "scale")},
            )
    settings = {"data.data_path": out / "seen", "data.val_path": out / "seen", "train.max_steps": 1000}
    run, minutes = train("grasps", out, "grasps", settings | {"train.checkpoint_every": 800})
    control, _ = train("grasps", out, "control", settings | {"stages.static": 10, "stages.penetration": 0})
    for name in ("seen", "unseen"):
        report(f"grasps before the last stage, {name}", run / "checkpoints/step_0000800.pt", out / name, 0.8 * minutes)
        report(f"grasps, {name}", run, out / name, minutes)
        report(f"grasps without the last stage, {name}", control, out / name, minutes)


def matching(data: Path, out: Path) -> None:
    """Each real pair in turn is unseen."""
    pairs = data / "pairs/bigearthnet"
    for name in sorted(path.stem for path in (pairs / "sar").glob("*.tif")):
        for sensor in ("sar", "optical"):
            (out / name / sensor).mkdir(parents=True)
            shutil.copy(pairs / sensor / f"{name}.tif", out / name / sensor)
        run, minutes = train(
            "matching", out, name, {"data.data_path": pairs, "data.val_names": name, "train.max_steps": 600}
        )
        report(name, run, out / name, minutes)


def camvid(data: Path, out: Path) -> None:
    settings = {"data.data_path": data / "dense/camvid", "data.ignore_values": 11, "train.max_steps": 650}
    run, minutes = train("multitask", out, "camvid", settings)
    report("camvid", run, data / "dense/camvid", minutes)


def nyud(data: Path, out: Path) -> None:
    """Both images are trained on and scored."""
    settings = {"data.data_path": data / "dense/nyud", "data.val_path": data / "dense/nyud", "data.depth_scale": 5000}
    settings |= {"data.zoom": 0.3, "data.crop": [144, 192], "data.batch_size": 2, "train.warmup_epochs": 10}
    settings |= {"augment.scale": [1, 1], "augment.mirror": False, "augment.colour": 0, "model.head": "transpose"}
    modes = {
        "multi_decoder": {"train.max_steps": 600},
        "task_conditional": {"train.max_steps": 950, "train.base_lr": 4e-3, "model.backbone": SWIN, "model.width": 64},
    }
    modes["task_conditional"] |= {"model.swin_width": 48, "model.swin_depths": [2, 1, 1, 1], "model.pretrained": False}
    for mode, own in modes.items():
        run, minutes = train("multitask", out, mode, settings | {"model.name": mode} | own)
        report(f"nyud, {mode}", run, data / "dense/nyud", minutes)


if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:3])
    out.mkdir(parents=True, exist_ok=True)
    for each in (audio, grasps, matching, camvid, nyud):
        if each.__name__ in (sys.argv[3:] or [each.__name__]):
            each(data, out)
