"""Time to an accurate graph: the default model and each baseline, on one core each."""

import json
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from timing import python, validations

GOAL = 0.9  # edge_f1
TWO_STAGE = Path(__file__).with_name("two_stage.py")


class Method(NamedTuple):
    label: str
    settings: str
    tried: tuple[str, ...]  # short runs choose one of these, by the validation loss
    minutes: tuple[float, ...]  # a run for each, with a schedule of its own: a short one gets somewhere sooner


def _rates(*rates: float) -> tuple[str, ...]:
    return tuple(f"train.base_lr {rate}" for rate in rates)


_SHRUNK = (
    "model.name relationformer model.depths [2,2] model.hidden_dim 192 model.dim_feedforward 512 "
    "model.enc_layers 2 model.dec_layers 3 model.obj_token 40"
)
_ADAMW = "train.optimizer adamw train.weight_decay 0.05 "
METHODS = {
    "published": Method("published Relationformer", "model.name relationformer", _rates(3e-5, 1e-4, 3e-4), (30,)),
    "shrunk": Method("Relationformer, shrunk, stride 8", _SHRUNK, _rates(1e-4, 3e-4, 1e-3), (30,)),
    "helped": Method(
        "the shrunk one, with our Muon and augmentation",
        f"{_SHRUNK} train.optimizer muon train.clip_grad 1 augment.rotate true augment.mirror true",
        _rates(1e-3, 3e-3),
        (10,),
    ),
    "two_stage": Method(
        "3D U-Net, peaks, bonds by distance",
        "model.name two_stage",
        (*(_ADAMW + each for each in _rates(3e-3, 1e-2)), *_rates(2e-3, 6e-3, 2e-2)),
        (2, 4),
    ),
    "default": Method("unraster", "", (), (0.1, 0.15, 0.25, 2, 4)),
}


def train_and_score(train: Path, test: Path | None, name: str, settings: str, minutes: float) -> dict:
    """The validation curve, and with `test` the scores there of the best checkpoint."""
    program = [TWO_STAGE] if name == "two_stage" else ["-m", "unraster"]
    with tempfile.TemporaryDirectory() as folder:
        # A check on the way is wanted after each epoch, but the published model takes seconds to save at each.
        interval = 1 if test and name != "published" else 3 if test else 10_000
        keys = ["data.data_path", train, "train.save_path", folder, "train.max_minutes", minutes]
        keys += [
            "train.val_interval",
            interval,
            "train.warmup_epochs",
            0.2,
            *METHODS[name].settings.split(),
            *settings.split(),
        ]
        python(*program, "train", "--config", "afm", "--device", "cpu", "--override", *keys)
        run = Path(folder, "runs", "afm_0")
        result = {"settings": settings, "minutes": minutes, "curve": validations(run)}
        if test:
            result["test"] = json.loads(python(*program, "evaluate", run, test, "--json", "--device", "cpu").out)
        return result


def measure(name: str, train: Path, test: Path, scale: float, kept: Callable[[str, Callable[[], dict]], dict]) -> dict:
    """`kept(key, work)` gives a result that an earlier call has stored, or does the work."""
    method = METHODS[name]

    def run(settings: str, minutes: float, scored_on: Path | None) -> dict:
        key = f"{name}, {settings}, {minutes * scale:g} minutes" + (", scored" if scored_on else "")
        return kept(key, lambda: train_and_score(train, scored_on, name, settings, minutes * scale))

    trials = [run(settings, 1, None) for settings in method.tried]
    chosen = min(trials, key=lambda trial: trial["curve"][-1]["val_loss"])["settings"] if trials else ""
    return {"trials": trials, "chosen": chosen, "runs": [run(chosen, minutes, test) for minutes in method.minutes]}


def seconds_to_goal(result: dict) -> float | None:
    """In the quickest run, interpolated between the validations on either side of the goal."""
    crossings = []
    for run in result["runs"]:
        points = [(point["seconds"], point["val_edge_f1"]) for point in run["curve"]]
        crossings += [seconds for seconds, score in points if score >= GOAL]
        for (start, below), (end, above) in pairwise(points):
            if below < GOAL <= above:
                crossings.append(start + (end - start) * (GOAL - below) / (above - below))
    return min(crossings, default=None)
