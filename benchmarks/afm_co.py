"""The figures of the model card.

    python benchmarks/afm_co.py TEST.h5 OUT [--model afm-co] [--train TRAIN.h5] [--measured FILE Z_STEP]...

TEST.h5 is scored as it is, and with Graph-AFM's noise, drift and cut-outs. With --train, 32 stacks of that
file are trained on, from the shipped weights and from nothing. A measured scan's rings and elements are printed.
"""

import argparse
import json
import shutil
from collections import Counter
from pathlib import Path

import networkx
from timing import unraster as command

import unraster
from unraster.tests.support.noisy_stacks import write_noisy_copy


def report(name: str, model: object, data: Path, *more: object) -> None:
    scores = json.loads(command("evaluate", model, data, "--json", *more).out)
    print(name, {key: round(value, 3) for key, value in scores.items() if not key.startswith("loss")}, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("test", "out", "--train"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--measured", nargs=2, action="append", default=[])
    parser.add_argument("--model", default="afm-co")
    arguments = parser.parse_args()
    (out := arguments.out).mkdir(exist_ok=True)
    noisy = write_noisy_copy(arguments.test, out / "noisy.h5")
    report("clean", arguments.model, arguments.test)
    report("noisy", arguments.model, noisy)
    report("noisy, one view", arguments.model, noisy, "--override", "output.rotations", 1)
    for path, step in arguments.measured:
        graph = unraster.load(arguments.model).predict(path, z_step=float(step))
        rings = sorted(map(len, networkx.minimum_cycle_basis(graph.to_networkx())))
        print(path, "rings", rings, dict(Counter(graph.labels.tolist())), "doubtful", (graph.node_scores < 0.7).sum())
    if arguments.train:
        shutil.rmtree(out / "runs", ignore_errors=True)
        few = write_noisy_copy(arguments.train, out / "few.h5", 32, spoil=False)
        for name, keys in {
            "shipped": ["train.init_from", arguments.model, "train.base_lr", 0.002],
            "nothing": [],
        }.items():
            keys += ["data.data_path", few, "data.element_groups", "[H, C, N, O, F, Cl, Br]", "train.max_steps", 400]
            command("train", "--config", "afm", "--override", *keys, "train.save_path", out, "log.exp_name", name)
            report(f"32 stacks, from {name}", out / "runs" / f"{name}_0", arguments.test)


if __name__ == "__main__":
    main()
