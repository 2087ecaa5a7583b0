"""Comparing the config of a resumed run with the one in its checkpoint."""

from pathlib import Path
from typing import Any

from unraster.configs.loader import flatten, flatten_overrides, load_stored_config
from unraster.configs.schema import Config, Section
from unraster.configs.user_code import is_user_class
from unraster.configs.yaml_text import Unquoted
from unraster.errors import InputError
from unraster.runtime.run.checkpoints import Checkpoint

_FREE_SECTIONS = ("log", "output")  # all their keys may change


def describe_config_changes(config: Config, checkpoint: Checkpoint, path: Path) -> list[str]:
    """Describe each key of `config` that differs from the checkpoint at `path`. Raise if one may not change."""
    stored = flatten(checkpoint["config"])
    for key, name in config.class_names.items():
        # A user's file may have moved. It is the one that they name now that is imported, never the stored one.
        if _class_name(str(stored[key])) != _class_name(name):
            raise InputError(
                f"{path} is from a run of the {key.removesuffix('.name')} {stored[key]}, not {name}. "
                "Resume with that run's config.yaml."
            )
    overrides = flatten_overrides(config.user_classes)
    old = flatten(load_stored_config(checkpoint["config"], path, overrides).model_dump(mode="json"))
    new = flatten(config.model_dump(mode="json"))
    if is_user_class(config.task):
        old, new = _normalise(old), _normalise(new)
    changes = {
        key: f"{key} was {old.get(key)}, now {new.get(key)}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    }
    if refused := [change for key, change in changes.items() if not _may_change(config, key)]:
        raise InputError(
            f"{path} is from a run with other settings: {'; '.join(refused)}. Resume with that run's config.yaml."
        )
    return list(changes.values())


def _class_name(name: str) -> tuple[bool, str]:
    """Identify a task or model without the path of its file."""
    return is_user_class(name), name.rpartition(":")[2]


def _may_change(config: Config, dotted_key: str) -> bool:
    name, _, key = dotted_key.partition(".")
    section = getattr(config, name, None)
    return name in _FREE_SECTIONS or (isinstance(section, Section) and key in section.keys_that_may_change())


def _normalise(values: dict[str, Any]) -> dict[str, Any]:
    """In a user's own dictionary, neither the letter case of a key nor quotes round a number count as a change."""

    def parse(value: Any) -> Any:
        if isinstance(value, list):
            return [parse(element) for element in value]
        return Unquoted(value).parse() if isinstance(value, str) else value

    return {key.lower(): parse(value) for key, value in values.items()}
