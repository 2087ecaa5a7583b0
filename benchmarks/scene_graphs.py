"""Scene graphs: learning on generated shapes, and overfitting a small sample of Visual Genome from pretrained weights.

    python benchmarks/scene_graphs.py FOLDER [SAMPLE]

The shapes that are scored come from a seed that neither the demo nor any tuning has used.
"""

import json
import sys
from pathlib import Path

from timing import python, unraster, validations

from unraster.dataloading.scenes.synthetic import write_scenes


def report(name: str, run: Path, data: Path) -> None:
    all_candidates = ("--override", "output.node_score", 0, "output.edge_score", 0)
    scores, last = json.loads(unraster("evaluate", run, data, "--json", *all_candidates).out), validations(run)[-1]
    cells = " | ".join(f"{scores[key]:.3f}" for key in ("R@20", "R@50", "mR@20", "node_map"))
    print(f"| {name} | {last['step']} steps, {last['seconds']:.0f} s | {cells} |", flush=True)


def main(folder: Path, sample: Path | None = None) -> None:
    print("| data | training | R@20 | R@50 | mR@20 | box mAP |\n|---|---|---|---|---|---|")
    python("-m", "unraster", "demo", "scenes", "--out", folder)
    write_scenes(folder / "test", 500, seed=2)
    report("500 unseen scenes of shapes", folder / "runs/scenes_0", folder / "test")
    if sample:
        settings = {"data.data_path": sample, "data.val_path": sample, "data.batch_size": 3, "data.image_size": 256}
        settings |= {"model.stride": 4, "model.widths": "[48, 64, 96]", "model.queries": 48, "train.base_lr": 3e-3}
        settings |= {"train.max_steps": 700, "train.warmup_epochs": 20, "train.val_interval": 700}
        settings |= {"augment.mirror": "false", "augment.scale": 0, "train.save_path": folder, "log.exp_name": "sample"}
        unraster("train", "--config", "scenes", "--override", *(word for pair in settings.items() for word in pair))
        report("the training images of the sample", folder / "runs/sample_0", sample)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
