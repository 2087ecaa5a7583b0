"""YAML files and `--override` pairs, merged into one checked config."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..errors import InputError, suggestion
from . import original_format, own_task
from .schema import LENGTH_KEYS, SCHEMAS, Config, Section, outdated_keys

RECIPES = Path(__file__).parent
Layer = tuple[str, dict[str, Any]]  # where it came from, and its values by dotted key


class _TextLoader(yaml.SafeLoader):
    """Leaves every value but null as text, for the schema to convert.

    YAML's own guesses are wrong for settings: `1e-4` is a string to it, `010` is 8 and nobelium (`No`) is False.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML's own way to start from none)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value).lower()) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|[Nn]ull|NULL|None|)$"), None)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


def load_config(files: Sequence[str | Path], *overrides: Sequence[str], problems: list[str] | None = None) -> Config:
    """Merge files (paths or recipe names) in order, then lists of `KEY VALUE ...`, and check the result.

    With `problems`, the keys that are at fault are noted there and left out, if a config is left without them.
    """
    layers, notes = [], []
    for source, values in map(_read_file, files):
        if original_format.is_original(values):
            values, said = original_format.translated(Path(source), values)
            notes += said
        layers.append((source, values))
    config = _resolve([*layers, *map(_read_overrides, overrides)], problems)
    config._notes = tuple(notes)
    return config


def stored_config(values: Mapping[str, Any], source: object, overrides: Sequence[str] = ()) -> Config:
    """The config that a checkpoint holds, with overrides on top. Only those can name a file to import."""
    stored, given = flatten(values), _read_overrides(overrides)
    if own_task.is_own(task := str(stored.get("task"))) and given[1].get("task") is None:
        raise InputError(
            f"{source} is of a task from a file, {task!r}, and a checkpoint never makes a file run. "
            "If you trust that file, name it yourself: --task FILE.py:CLASS"
        )
    config = _resolve([(str(source), stored), given])
    config._overridden = frozenset(given[1])
    return config


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as lower-case dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + str(key).lower()
        flat.update(flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value})
    return flat


def _with_emptied(values: Mapping[str, Any]) -> dict[str, Any]:
    """Flattened. A key that is set to {} stays, to take back the entries that earlier layers gave it."""
    flat = flatten(values)
    keys = {
        f"{name}.{key}": value
        for name, inner in values.items()
        if isinstance(inner, dict)
        for key, value in inner.items()
    }
    return {key.lower(): {} for key, value in (keys | dict(values)).items() if value == {} and "." in str(key)} | flat


def _read_file(name: str | Path) -> Layer:
    recipes = {path.stem: path for path in RECIPES.glob("*.yaml")}
    path = Path(name)
    if not path.is_file():
        if str(name) not in recipes:
            raise InputError(f"--config {name}: no such file, and no such recipe. {suggestion(str(name), recipes)}")
        path = recipes[str(name)]
    try:
        with path.open("rb") as stream:
            values = yaml.load(stream, _TextLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{name} cannot be read as YAML: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{name}: a config is made of `key: value` lines, such as `task: afm`.")
    return str(name), _with_emptied(values)


def _read_overrides(words: Sequence[str]) -> Layer:
    if len(words) % 2 or any("=" in key for key in words[::2]):
        raise InputError(f"--override takes pairs, as in `train.epochs 10`, but got: {' '.join(words)}")
    values = {}
    for key, text in zip(words[::2], words[1::2], strict=True):
        # Only lists, mappings and null are YAML, so that a path or a name may hold `#` or `: `.
        structured = text.startswith(("[", "{")) or text in ("null", "None", "~")
        try:
            values[key] = yaml.load(text, _TextLoader) if structured else text
        except yaml.YAMLError as error:
            raise InputError(f"--override {key}: {text!r} cannot be read as YAML: {error}") from None
    return "--override", {original_format.RENAMED.get(key, key): value for key, value in _with_emptied(values).items()}


def _resolve(layers: list[Layer], noted: list[str] | None = None) -> Config:
    lengths = [f"train.{key}" for key in LENGTH_KEYS]
    merged: dict[str, Any] = {}
    origin: dict[str, str] = {}
    for source, values in layers:
        if any(values.get(key) is not None for key in lengths):
            merged = {key: value for key, value in merged.items() if key not in lengths}
        outdated = outdated_keys(merged, values, "train.")
        if origin.get("train.weight_decay") != origin.get("train.optimizer"):  # it was not chosen for that optimizer
            outdated = [key for key in outdated if key != "train.weight_decay"]
        emptied = tuple(f"{key}." for key, value in values.items() if value == {})
        merged = {key: value for key, value in merged.items() if key not in outdated and not key.startswith(emptied)}
        if "train.val_interval" in values:
            merged.pop("train.val_steps", None)
        merged |= values
        origin |= dict.fromkeys(values, source)

    first = layers[0][0]
    if merged.get("task") is None:
        raise InputError(f"{first}: task is not set. Add `task: afm`, or put a recipe first: --config afm {first}")
    if own_task.is_own(str(merged["task"])):
        merged["task"] = own_task.located(str(merged["task"]), origin["task"])
        schema = own_task.own_class(merged["task"]).schema
    else:
        schema = SCHEMAS.get(str(merged["task"]), origin["task"])
    model = merged.get("model.name")
    schema = schema.for_model(model and str(model), origin.get("model.name"))
    sections = _sections(schema)
    nested: dict[str, Any] = {name: {} for name in sections}
    problems = []
    for key, value in merged.items():
        section, *inner = key.split(".")
        if section in sections and inner:  # a user's schema may have capitals
            inner[0] = next((name for name in sections[section].model_fields if name.lower() == inner[0]), inner[0])
        if key in schema.model_fields and key not in sections:
            nested[key] = value
        elif key in sections:
            if value is not None:  # a heading with nothing under it is harmless
                problems.append(f"{origin[key]}: {key} is a section, not a value. Set a key in it: {key}.KEY")
        elif section not in sections or inner[0] not in sections[section].model_fields:
            problems.append(f"{origin[key]}: {key} is not a key. {_nearest_key(key, sections)}")
        else:
            entries = nested[section]
            for name in inner[:-1]:
                if not isinstance(entries.get(name), dict):
                    entries[name] = {}
                entries = entries[name]
            entries[inner[-1]] = value
    for last_try in (noted is None, True):
        try:
            config = schema.model_validate(nested)
        except ValidationError as error:
            problems += [text for each in error.errors() if (text := _explain(each, origin, first)) not in problems]
            if last_try:
                break
            for place in (each["loc"] for each in error.errors() if len(each["loc"]) > 1):
                nested[str(place[0])].pop(place[1], None)
            nested["train"] |= {} if any(nested["train"].get(key) for key in LENGTH_KEYS) else {"max_steps": 1}
        else:
            if problems and noted is None:
                break
            (noted if noted is not None else []).extend(problems)
            return config
    raise InputError("\n".join(problems))


def _sections(schema: type[Config]) -> dict[str, type[Section]]:
    kinds = {name: field.annotation for name, field in schema.model_fields.items()}
    return {name: kind for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, Section)}


def _nearest_key(key: str, sections: Mapping[str, type[Section]]) -> str:
    known = [f"{name}.{field}" for name, section in sections.items() for field in section.model_fields]
    misplaced = [other for other in known if other.split(".")[1] == key.split(".")[-1]]
    return f"Did you mean {misplaced[0]!r}?" if misplaced else suggestion(key, known)


def _explain(details: ErrorDetails, origin: dict[str, str], first: str) -> str:
    key = ".".join(map(str, details["loc"][:2]))
    source = next((origin[name] for name in reversed(origin) if f"{name}.".startswith(f"{key}.")), first)
    if details["type"] == "missing":
        return f"{source}: {key} is not set. Add it to the config, or pass --override {key} VALUE"
    value = "" if isinstance(details["input"], dict) else f" is {details['input']!r}"
    return f"{source}: {key}{value}{': ' if key else ''}{details['msg'].removeprefix('Value error, ')}."
