"""The config that `unraster init` writes for a data set."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from unraster.configs.loader import load_config, read_overrides
from unraster.configs.schema import LENGTH_KEYS, Config
from unraster.configs.yaml_text import dump_entry
from unraster.jobs import JOB_OF_TASK
from unraster.tasks.detect import Setting, detector_of
from unraster.tasks.registries import make_task

_FINE_TUNING_STEPS = 2000
_FEWEST_STEPS, _FEWEST_EPOCHS = 1000, 20
_VALIDATIONS = 8


def starter_config(path: Path, task: str, overrides: Sequence[str]) -> str:
    """Open the data in `path`, and return commented YAML that trains `task` on it.

    `overrides` are the user's `KEY VALUE` words, without which some data cannot be read. They are written too.
    """
    given = {"data.data_path": str(path.absolute())} | {
        key.lower(): value for key, value in read_overrides(overrides).values.items()
    }
    notes: list[str] = []
    suggested = detector_of(JOB_OF_TASK[task]).suggest_settings(path, overrides, notes)
    suggestions = [setting for setting in suggested if setting.key not in given]
    words = [word for key, value, _ in suggestions for word in (key, _as_override(value))]
    config = load_config([task], ["data.data_path", str(path), *words], overrides)
    splits = make_task(config, torch.device("cpu")).datasets()

    settings = [*(Setting(key, value) for key, value in given.items()), *suggestions]
    if not any(f"train.{key}" in given for key in LENGTH_KEYS):
        settings += [setting for setting in _length(config, len(splits.train)) if setting.key not in given]
    notes = [f"{len(splits.train)} training and {splits.val_samples} validation samples.", *notes, *splits.notes]
    return _commented_yaml(task, settings, [*notes, "docs/reference/config.md lists all keys."])


def _as_override(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _length(config: Config, samples: int) -> list[Setting]:
    """About the recipe's length for a small data set, and more for a large one."""
    per_epoch = max(1, samples // config.data.batch_size)
    recipe_steps = config.train.max_steps or (config.train.epochs or 0) * per_epoch
    steps = max(recipe_steps, _FEWEST_EPOCHS * per_epoch, _FEWEST_STEPS)
    steps = _FINE_TUNING_STEPS if config.train.init_from else round(steps, 2 - len(str(steps)))
    return [
        Setting("train.max_steps", steps, f"{steps / per_epoch:.0f} epochs; or give max_minutes in its place"),
        Setting("train.val_steps", steps // _VALIDATIONS),
    ]


def _commented_yaml(task: str, settings: Sequence[Setting], notes: Sequence[str]) -> str:
    """PyYAML writes no comments, so it writes one entry at a time."""
    lines = [f"# {line}" for note in notes for line in note.splitlines()]
    lines.append(dump_entry("task", task))
    sections: dict[str, list[str]] = {}
    for dotted_key, value, reason in settings:
        section, _, key = dotted_key.partition(".")
        entry = f"  {dump_entry(key, value)}"
        sections.setdefault(section, []).append(f"{entry}  # {reason}" if reason else entry)
    for section, entries in sections.items():
        lines += [f"{section}:", *entries]
    return "\n".join(lines) + "\n"
