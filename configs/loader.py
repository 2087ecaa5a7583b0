"""YAML files and `--override` pairs, merged into one checked config."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from unraster.configs import relocation, user_code, yaml_text
from unraster.configs.model_schema import is_model_name, schema_for_model
from unraster.configs.schema import LENGTH_KEYS, SCHEMAS, Config, Section, TrainConfig, outdated_keys
from unraster.configs.user_values import fields_of, typed
from unraster.errors import InputError, suggest_name
from unraster.jobs import DEFAULT_TASK

RECIPES = Path(__file__).parent
_OVERRIDES = "--override"
_LARGEST_FILE = 4 << 20  # bytes
_INNER_DOT = "\0"  # stands for a dot that is part of a key, as in {"layer1.0": 0.1}


class Layer(NamedTuple):
    source: str
    values: Mapping[str, Any]  # nested, and spelled as they were written
    by_user: bool = True  # False for a shipped recipe and for a checkpoint
    may_name_code: bool = True  # False for a checkpoint


def load_config(files: Sequence[str | Path], *overrides: Sequence[str], problems: list[str] | None = None) -> Config:
    """Merge files (paths or recipe names) in order, then lists of `KEY VALUE ...`, and check the result.

    With `problems`, the keys that are at fault are noted there and left out, if a config is left without them.
    """
    layers = [*map(_read_file, files), *map(read_overrides, overrides)]
    folders = [relocation.run_folder_of(layer.source, layer.values) for layer in layers]
    if not (runs := [(number, folder) for number, folder in enumerate(folders) if folder]):
        return _resolve(layers, problems)
    number, folder = runs[-1]
    written = relocation.stored_save_path(layers[number].values)
    layers[number] = layers[number]._replace(values=relocation.relocated(layers[number].values, folder))
    config = _resolve(layers, problems)
    if config.train.save_path == relocation.stored_save_path(layers[number].values):  # no later layer says otherwise
        _place(config, folder, layers[number:], written)
    return config


def load_stored_config(values: Mapping[str, Any], source: object, overrides: Sequence[str] = ()) -> Config:
    """The config that a checkpoint holds, with overrides on top. Only those can name a file to import."""
    given = read_overrides(overrides)
    config = _resolve([Layer(str(source), values, by_user=False, may_name_code=False), given])
    config._overridden = frozenset(_lower_case(given))
    return config


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + str(key)
        flat.update(flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value})
    return flat


def _lower_case(layer: Layer) -> dict[str, Any]:
    return {key.lower(): value for key, value in flatten(layer.values).items()}


def _read_file(name: str | Path) -> Layer:
    recipes = {path.stem: path for path in RECIPES.glob("*.yaml")}
    path = Path(name)
    if not path.is_file():
        if str(name) not in recipes:
            raise InputError(f"--config {name}: no such file, and no such recipe. {suggest_name(str(name), recipes)}")
        path = recipes[str(name)]
    if path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{name} is over {_LARGEST_FILE >> 20} MB, which no config is. Give data as data.data_path.")
    try:
        with path.open("rb") as stream:
            values = yaml_text.load(stream) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{name} cannot be read as YAML: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{name}: a config is made of `key: value` lines, such as `task: {DEFAULT_TASK}`.")
    return Layer(str(name), values, by_user=path.parent != RECIPES)


def read_overrides(words: Sequence[str]) -> Layer:
    if len(words) % 2 or any("=" in key for key in words[::2]):
        raise InputError(f"--override takes pairs, as in `train.epochs 10`, but got: {' '.join(words)}")
    values: dict[str, Any] = {}
    for key, text in zip(words[::2], words[1::2], strict=True):
        # Only lists, mappings and null are YAML, so that a path or a name may hold `#` or `: `.
        structured = text.startswith(("[", "{")) or text in ("null", "None", "~")
        try:
            values[key] = yaml_text.load(text) if structured else yaml_text.Unquoted(text)
        except yaml.YAMLError as error:
            raise InputError(f"--override {key}: {text[:200]!r} cannot be read as YAML: {error}") from None
    return Layer(_OVERRIDES, values)


def _place(config: Config, folder: Path, layers: list[Layer], written: Path | None) -> None:
    """Keep the run in `folder`, or beside it if `layers` give it another name than its config.yaml does."""
    own = folder / "config.yaml"
    before = _lower_case(_read_file(own) if own.is_file() else layers[0])
    given = {key: value for layer in layers for key, value in _lower_case(layer).items()}
    renamed = any(str(given.get(key)) != str(before.get(key)) for key in ("log.exp_name", "log.suffix", "data.seed"))
    config._runs, config._run_name = folder.parent, None if renamed else folder.name
    if written and folder.parent != written / "runs":
        config._notes += (f"A run is where its config lies, so train.save_path {written} does not apply.",)


def _schema(layers: list[Layer]) -> tuple[type[Config], dict[str, str]]:
    """Return the schema, and the values of the keys that pick it: `task` and perhaps `model.name`."""
    flat = [_lower_case(layer) for layer in layers]
    if all(values.get("task") in (None, DEFAULT_TASK) for values in flat):
        flat = [SCHEMAS.get(DEFAULT_TASK).implied_keys(values) | values for values in flat]
    picked: dict[str, Any] = {}
    origin: dict[str, Layer] = {}
    for layer, values in zip(layers, flat, strict=True):
        for key in values.keys() & {"task", "model.name"}:
            picked[key], origin[key] = values[key] and str(values[key]), layer
    if not picked.get("task"):
        first = layers[0].source
        raise InputError(
            f"{first}: task is not set. Add `task: {DEFAULT_TASK}`, or put a recipe first: "
            f"--config {DEFAULT_TASK} {first}"
        )

    if user_task := user_code.is_user_class(picked["task"]):
        picked["task"] = _trusted_reference("task", picked["task"], origin["task"])
        schema = user_code.import_task_class(picked["task"]).schema
    else:
        schema = SCHEMAS.get(picked["task"], origin["task"].source)
    if not schema.model_base or not (name := picked.get("model.name")):
        return schema, picked
    if user_task and not is_model_name(schema, name):  # a derived task may build a model of its own
        return schema, picked
    if user_code.is_user_class(name):
        picked["model.name"] = _trusted_reference("model.name", name, origin["model.name"])
    return schema_for_model(schema, picked["model.name"], origin["model.name"].source), picked


def _trusted_reference(key: str, reference: str, layer: Layer) -> str:
    """Return `file.py:Class` with an absolute path, unless it comes from a checkpoint."""
    if not layer.may_name_code:
        (flag,) = user_code.user_class_flags({key: "FILE.py:CLASS"})
        raise InputError(
            f"{layer.source} is of a {key.removesuffix('.name')} from a file, {reference!r}, and a checkpoint never "
            f"makes a file run. If you trust that file, name it yourself: {flag}"
        )
    return user_code.resolve_reference(reference, key, layer.source)


def _dotted(
    values: Mapping[Any, Any], schema: type[Config], own: bool, above: tuple[str, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key, in the schema's spelling. The keys of a user's own dictionary keep theirs.

    A key that is set to {} stays, to take back the entries that earlier layers gave it.
    """
    for written, value in values.items():
        path = above
        for part in [str(written)] if own and _is_own_dictionary(schema, above) else str(written).split("."):
            if own and _is_own_dictionary(schema, path):
                path += (part.replace(".", _INNER_DOT),)
            else:
                path += (
                    next((name for name in _fields_at(schema, path) if name.lower() == part.lower()), part.lower()),
                )
        if isinstance(value, Mapping) and (value or len(path) == 1):
            yield from _dotted(value, schema, own, path)
        else:
            yield ".".join(path), value


def _fields_at(schema: type[Config], path: Sequence[str]) -> dict[str, Any]:
    fields = fields_of(schema)
    for name in path:
        fields = fields_of(fields.get(name))
    return fields


def _is_own_dictionary(schema: type[Config], path: tuple[str, ...]) -> bool:
    """Whether `path` lies within a key that is no section, and not one of ours."""
    return bool(path) and not _is_ours(path) and not _fields_at(schema, path) and path[0] in schema.model_fields


def _is_ours(path: Sequence[str]) -> bool:
    return len(path) > 1 and path[0] == "train" and path[1] in TrainConfig.model_fields


def _keys_of(layer: Layer, schema: type[Config], picked: dict[str, str], notes: list[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for key, value in _dotted(layer.values, schema, user_code.is_user_class(picked["task"])):
        if key in keys and layer.source != _OVERRIDES:
            raise InputError(f"{layer.source}: {key} is given twice, in different spellings. Keep one.")
        keys[key] = value
    file = None if layer.source == _OVERRIDES else Path(layer.source)
    keys, translation_notes = schema.translate_keys(keys, picked.get("model.name"), file)
    notes += translation_notes
    return keys


def _displaced(merged: dict[str, Any], origin: dict[str, Layer], values: dict[str, Any]) -> dict[str, str]:
    """The earlier keys that cannot stand beside the new `values`, each with the key that displaces it."""
    displaced: dict[str, str] = {}
    lengths = [f"train.{key}" for key in LENGTH_KEYS]
    if new_length := next((key for key in lengths if values.get(key) is not None), None):
        displaced |= dict.fromkeys(lengths, new_length)
    outdated = outdated_keys(merged, values, "train.")
    if "train.decay_epochs" in outdated:
        displaced["train.decay_epochs"] = "train.schedule"
    # Only a decay that was chosen for the earlier optimizer is out of date.
    if "train.weight_decay" in outdated and origin.get("train.weight_decay") is origin.get("train.optimizer"):
        displaced["train.weight_decay"] = "train.optimizer"
    if "train.val_interval" in values:
        displaced["train.val_steps"] = "train.val_interval"
    return {key: by for key, by in displaced.items() if key in merged and key not in values}


def _resolve(layers: list[Layer], noted: list[str] | None = None) -> Config:
    schema, picked = _schema(layers)
    merged: dict[str, Any] = {}
    origin: dict[str, Layer] = {}
    notes: list[str] = []
    for layer in layers:
        values = _keys_of(layer, schema, picked, notes)
        for key, by in _displaced(merged, origin, values).items():
            if (value := merged.pop(key)) not in (None, []) and origin[key].by_user:
                notes.append(f"{key} {value}, from {origin[key].source}, is dropped, as {layer.source} sets {by}.")
        emptied = tuple(f"{key}." for key, value in values.items() if value == {})
        merged = {key: value for key, value in merged.items() if not key.startswith(emptied)} | values
        origin |= dict.fromkeys(values, layer)
    sources = {key: layer.source for key, layer in origin.items()}
    config = _validated(schema, merged | picked, sources, layers[0].source, noted)
    config._notes = (*notes, *config.train.not_inherited())
    return config


def _validated(
    schema: type[Config], merged: dict[str, Any], origin: dict[str, str], first: str, noted: list[str] | None
) -> Config:
    sections, own = _sections(schema), user_code.is_user_class(merged["task"])
    nested: dict[str, Any] = {name: {} for name in sections}
    problems = []
    for key, value in merged.items():
        section, *inner = path = [part.replace(_INNER_DOT, ".") for part in key.split(".")]
        if key in sections:
            if value is not None:  # a heading with nothing under it is harmless
                problems.append(f"{origin[key]}: {key} is a section, not a value. Set a key in it: {key}.KEY")
        elif section not in schema.model_fields or (
            section in sections and inner[0] not in sections[section].model_fields
        ):
            problems.append(f"{origin.get(key, first)}: {key} is not a key. {_nearest_key(key, sections)}")
        else:
            entries = nested
            for name in path[:-1]:
                if not isinstance(entries.get(name), dict):
                    entries[name] = {}
                entries = entries[name]
            entries[path[-1]] = {} if value == {} else value
    if own:
        ours = {key: value for key, value in nested["train"].items() if _is_ours(["train", key])}
        nested = typed(nested, schema)
        nested["train"] |= ours
    nested = yaml_text.plain(nested)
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
    return f"Did you mean {misplaced[0]!r}?" if misplaced else suggest_name(key, known)


def _explain(details: ErrorDetails, origin: dict[str, str], first: str) -> str:
    key = ".".join(map(str, details["loc"][:2]))
    source = next((origin[name] for name in reversed(origin) if f"{name}.".startswith(f"{key}.")), first)
    if details["type"] == "missing":
        return f"{source}: {key} is not set. Add it to the config, or pass --override {key} VALUE"
    value = "" if isinstance(details["input"], dict) else f" is {details['input']!r}"
    return f"{source}: {key}{value}{': ' if key else ''}{details['msg'].removeprefix('Value error, ')}."
