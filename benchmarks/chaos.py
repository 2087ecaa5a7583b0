"""Random kills and signals over launchers and rank counts. Each run must end with the bits of an unbroken one.

    python benchmarks/chaos.py                                        # 50 trials
    python benchmarks/chaos.py --launchers plain spawn torchrun two-nodes srun    # where srun works

The seed fixes what is done to each run, and in which phase; the very instant depends on the machine.
"""

import argparse
import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from unraster.dataloading.afm.dataset import DEMO_DATA
from unraster.tests.support.launching import LAUNCHERS, Launch, differences, last_logged_step

TRAIN = Path(__file__).parents[1] / "train.py"
STEPS = 120
# The AFM recipe with a small network: batch norm, Muon, augmentation and thresholds that validation chooses.
SETTINGS = (
    f"data.batch_size 6 data.val_batch_size 4 train.max_steps {STEPS} train.val_interval 1 train.checkpoint_every 13 "
    "model.widths [24,32] model.blocks [1,1] model.layers 1 model.token_width 32 augment.window 8"
)
VALIDATION_EVERY = 35  # steps in an epoch of the demo data
PROMPT = 20  # seconds within which a disturbed run must be gone


class Trial(NamedTuple):
    launcher: str
    ranks: int
    workers: int
    signal: signal.Signals
    target: str
    phase: str
    share: float  # how far into the phase


def draw(chance: random.Random, launchers: list[str]) -> Trial:
    launcher = chance.choice(launchers)
    number = chance.choice([signal.SIGKILL] * 3 + [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
    # srun shows its tasks' state at a first Ctrl-C, and does not pass it on.
    shows_state = launcher == "srun" and number == signal.SIGINT
    return Trial(
        launcher,
        ranks=1 if launcher == "plain" else chance.choice([1, 2, 3] if launcher == "torchrun" else [2, 3]),
        workers=chance.choice([0, 2]),
        signal=number,
        target="rank" if shows_state else chance.choice(["launcher", "group", "rank", "everyone"]),
        phase=chance.choice(["start-up", "training", "training", "validation", "saving"]),
        share=chance.random(),
    )


def start(launcher: str, ranks: int, workers: int, save_path: Path) -> Launch:
    keys = ["data.data_path", DEMO_DATA / "train.h5", "data.num_workers", workers, "train.save_path", save_path]
    flags = ["--config", "afm", "--device", "cpu", "--resume", "auto", "--override", *keys, *SETTINGS.split()]
    return Launch(launcher, ranks, [TRAIN, *flags])


def await_phase(trial: Trial, launch: Launch, folder: Path) -> None:
    if trial.phase == "start-up":
        # Two nodes that have not met cannot know of each other's death, and wait for each other as torchrun sees fit.
        if trial.launcher == "two-nodes":
            launch.until(folder.exists)
        if trial.launcher == "srun":  # tasks that slurmd has yet to start would escape a kill that is meant for all
            launch.until(lambda: len(launch.ranks()) == trial.ranks)
        end = time.monotonic() + trial.share * (2 + trial.ranks)
        launch.until(lambda: time.monotonic() > end or (folder / "train.log").exists())
    elif trial.phase == "validation":  # the steps before a validation are logged just as it begins
        step = VALIDATION_EVERY * (1 + int(3 * trial.share))
        launch.until(lambda: last_logged_step(folder) >= step, every=0.003)
    else:
        launch.until(lambda: last_logged_step(folder) > trial.share * (STEPS - 40))
        if trial.phase == "saving":
            launch.until(lambda: list(folder.glob("checkpoints/.*.tmp")), every=0.0005)
        else:
            time.sleep(trial.share * 1000 % 1 * 0.15)


def survive(trial: Trial, save_path: Path, unbroken: Path) -> tuple[float, list[str]]:
    """The seconds until the disturbed run was gone, and all that went wrong."""
    folder, shape = save_path / "runs" / "afm_0", (trial.launcher, trial.ranks, trial.workers)
    with start(*shape, save_path) as launch:
        await_phase(trial, launch, folder)
        launch.send(trial.target, trial.signal, which=int(trial.share * 1000))
        sent = time.monotonic()
        status = launch.wait(PROMPT)
        seconds, output = time.monotonic() - sent, launch.output
    faults = []
    if f'File "{TRAIN.parent / "train.py"}"' in output:
        faults.append(f"a traceback of ours:\n{output}")
    # What torchrun and srun answer is theirs, and a Python that has only just started dies of any signal.
    owed = trial.launcher in ("plain", "spawn") and trial.signal != signal.SIGKILL and trial.phase != "start-up"
    if owed and (status != 128 + trial.signal or "saved at step" not in output):
        faults.append(f"exit status {status}:\n{output}")
    with start(*shape, save_path) as launch:
        if launch.wait():
            return seconds, [*faults, f"the resume failed:\n{launch.output}"]
    return seconds, faults + differences(unbroken, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--launchers", nargs="+", choices=LAUNCHERS, default=LAUNCHERS[:-1])
    arguments = parser.parse_args()
    chance, passed, slowest = random.Random(arguments.seed), 0, 0.0

    print(f"| | launcher | ranks | workers | signal | to | in | gone after | result |\n{'|---' * 9}|")
    with tempfile.TemporaryDirectory(dir=".", prefix="chaos-") as name:  # here, where other nodes see it too
        scratch = Path(name).absolute()
        for number in range(1, arguments.trials + 1):
            trial = draw(chance, arguments.launchers)
            unbroken = scratch / f"unbroken-{trial.ranks}"  # one for all launchers and numbers of workers
            if not unbroken.exists():
                with start("spawn", trial.ranks, 0, unbroken) as launch:
                    if launch.wait():
                        sys.exit(launch.output)
            try:
                seconds, faults = survive(trial, scratch / str(number), unbroken / "runs" / "afm_0")
            except TimeoutError as error:
                seconds, faults = PROMPT, [str(error)]
            passed, slowest = passed + (not faults), max(slowest, seconds)
            cells = [number, *trial[:3], trial.signal.name, trial.target, trial.phase, f"{seconds:.1f} s"]
            print("|", " | ".join(map(str, cells)), "|", "; ".join(faults) or "equal", "|", flush=True)
    print(f"\n{passed} of {arguments.trials} equal to an unbroken run; all were gone within {slowest:.1f} s.")
    sys.exit(passed < arguments.trials)


if __name__ == "__main__":
    main()
