"""Training speed and accuracy on one GPU, through the real trainer. gpu.sh runs this after the CUDA tests.

Each row is printed as it comes, and one that fails does not stop the rest.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path

from speed import resized, trained
from timing import logged_at, step_seconds, unraster

MODES = {"eager": (), "compiled": ("train.compile", True), "CUDA graphs": ("train.cuda_graphs", True)}
BATCH = 256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--device", default="cuda", help="cpu only tries the script out")
    arguments = parser.parse_args()
    machine = {"device": arguments.device, "threads": 4, "prefix": ("timeout", "150")}

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def train(label: str, data: Path, batch: int, steps: int, *keys: object) -> Path | None:
            keys = ("data.batch_size", batch, "train.max_steps", steps, "train.val_interval", 10**6, *keys)
            try:
                run, _ = trained(data, folder, "gpu", *keys, **machine)
            except RuntimeError as error:
                print(f"| {label} | {batch} | failed |\n{error}", flush=True)
                return None
            print(f"| {label} | {batch} | {batch / step_seconds(run):.0f} |", flush=True)
            return run

        def accuracy_in_15_seconds(mode: str, pace: float) -> None:
            steps = max(60, int(15 / pace) // 20 * 20)
            keys = ("train.base_lr", 0.012, "train.warmup_epochs", 6, *MODES[mode])
            if run := train(f"unraster, 64 x 64 x 10, {mode}, for 15 s", arguments.train, BATCH, steps, *keys):
                clock = logged_at(run)
                seconds = (clock[steps] - clock[20]) * steps / (steps - 20)  # the first steps include compiling
                exact = json.loads(unraster("evaluate", run, arguments.test, "--json", **machine).out)["exact"]
                print(f"| after its {steps} steps in {seconds:.1f} s, exact is {exact:.3f} | | |", flush=True)

        def pace(mode: str) -> float:
            run = train(f"unraster, 64 x 64 x 10, {mode}", arguments.train, BATCH, 180, *MODES[mode])
            return step_seconds(run) if run else math.inf

        # What needs no compiling comes first, in case time runs out.
        print("| training | batch | stacks a second |\n|---|---|---|")
        paces = {"eager": pace("eager")}
        accuracy_in_15_seconds("eager", paces["eager"])
        train("unraster, 64 x 64 x 10, eager", arguments.train, 1024, 120)
        large = resized(arguments.train, folder / "large.h5", 1600, zoom=2)
        for batch in (48, 256):
            train("published, 128 x 128 x 10", large, batch, 60, "model.name", "relationformer")
            train("unraster, 128 x 128 x 10, whole stacks", large, batch, 120, "augment.window", "null")
        paces |= {mode: pace(mode) for mode in ("compiled", "CUDA graphs")}
        if (quickest := min(paces, key=paces.get)) != "eager":
            accuracy_in_15_seconds(quickest, paces[quickest])


if __name__ == "__main__":
    main()
