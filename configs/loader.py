"""Merging YAML files and `--override` pairs into one checked config."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from unraster.configs import relocation, user_code, yaml_text
from unraster.configs.model_schema import is_model_name, schema_for_model
from unraster.configs.schema import LENGTH_KEYS, SCHEMAS, Config, outdated_keys
from unraster.configs.user_values import field_annotations
from unraster.configs.validation import ESCAPED_DOT, is_trainer_key, validate_config
from unraster.errors import InputError, suggest_name
from unraster.jobs import DEFAULT_TASK

RECIPES = Path(__file__).parent
_OVERRIDES = "--override"
_MAX_FILE_BYTES = 4 << 20


class Layer(NamedTuple):
    """One source of config values. A later layer overrides an earlier one."""

    source: str  # the file or flag that error messages name
    values: Mapping[str, Any]  # nested, and spelled as they were written
    by_user: bool = True  # False for a shipped recipe and for a checkpoint
    may_name_code: bool = True  # False for a checkpoint


def load_config(files: Sequence[str | Path], *overrides: Sequence[str], problems: list[str] | None = None) -> Config:
    """Merge files (paths or recipe names) in order, then lists of `KEY VALUE ...`, and check the result.

    If `problems` is given, faulty keys are described there and left out, provided that the rest is a valid config.
    """
    layers = [*map(_read_file, files), *map(read_overrides, overrides)]
    for index, layer in reversed(list(enumerate(layers))):
        if folder := relocation.find_run_folder(layer.source, layer.values):
            layers[index] = layer._replace(values=relocation.relocate_config(layer.values, folder))
            config = _merge(layers, problems)
            if config.train.save_path == relocation.stored_save_path(layers[index].values):  # no later layer moves it
                _pin_run_folder(config, folder, layers[index:], relocation.stored_save_path(layer.values))
            return config
    return _merge(layers, problems)


def load_stored_config(values: Mapping[str, Any], source: object, overrides: Sequence[str] = ()) -> Config:
    """Check the config that a checkpoint holds, with `overrides` on top. Only those can name a file to import."""
    override_layer = read_overrides(overrides)
    config = _merge([Layer(str(source), values, by_user=False, may_name_code=False), override_layer])
    config._overridden = frozenset(_flatten_lower_case(override_layer))
    return config


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested mappings into one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + str(key)
        flat.update(flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value})
    return flat


def _flatten_lower_case(layer: Layer) -> dict[str, Any]:
    return {key.lower(): value for key, value in flatten(layer.values).items()}


def _read_file(name: str | Path) -> Layer:
    recipes = {path.stem: path for path in RECIPES.glob("*.yaml")}
    path = Path(name)
    if not path.is_file():
        if str(name) not in recipes:
            raise InputError(f"--config {name}: no such file, and no such recipe. {suggest_name(str(name), recipes)}")
        path = recipes[str(name)]
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{name} is over {_MAX_FILE_BYTES >> 20} MB, which no config is. Give data as data.data_path.")
    try:
        with path.open("rb") as stream:
            values = yaml_text.load(stream) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{name} cannot be read as YAML: {error}") from None
    if not isinstance(values, dict):
        raise InputError(f"{name}: a config is made of `key: value` lines, such as `task: {DEFAULT_TASK}`.")
    return Layer(str(name), values, by_user=path.parent != RECIPES)


def read_overrides(words: Sequence[str]) -> Layer:
    """Read the `KEY VALUE ...` words of `--override`."""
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


def _pin_run_folder(config: Config, folder: Path, layers: list[Layer], old_save_path: Path | None) -> None:
    """Keep the run in `folder`, or beside it if `layers` give it another name than its config.yaml does."""
    stored_file = folder / "config.yaml"
    stored = _flatten_lower_case(_read_file(stored_file) if stored_file.is_file() else layers[0])
    given = {key: value for layer in layers for key, value in _flatten_lower_case(layer).items()}
    renamed = any(str(given.get(key)) != str(stored.get(key)) for key in ("log.exp_name", "log.suffix", "data.seed"))
    config._runs_folder = folder.parent
    config._run_name = None if renamed else folder.name
    if old_save_path and folder.parent != old_save_path / "runs":
        config._notes += (f"A run is where its config lies, so train.save_path {old_save_path} does not apply.",)


def _pick_schema(layers: list[Layer]) -> tuple[type[Config], dict[str, str]]:
    """Return the schema, and the values of the keys that pick it: `task` and perhaps `model.name`."""
    flat = [_flatten_lower_case(layer) for layer in layers]
    if all(values.get("task") in (None, DEFAULT_TASK) for values in flat):
        flat = [SCHEMAS.get(DEFAULT_TASK).implied_keys(values) | values for values in flat]
    picked: dict[str, Any] = {}
    origin: dict[str, Layer] = {}
    for layer, values in zip(layers, flat, strict=True):
        for key in values.keys() & {"task", "model.name"}:
            picked[key] = str(values[key]) if values[key] else values[key]
            origin[key] = layer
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


def _dotted_items(
    values: Mapping[Any, Any], schema: type[Config], user_task: bool, parent: tuple[str, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Yield each value with its dotted key, in the schema's letter case. Keys in a user's own dictionary keep theirs.

    A key that is set to {} is yielded too, as it takes back the entries that earlier layers gave it.
    """
    for key, value in values.items():
        path = parent
        is_single_key = user_task and _is_in_user_dictionary(schema, parent)
        for part in [str(key)] if is_single_key else str(key).split("."):
            if user_task and _is_in_user_dictionary(schema, path):
                name = part.replace(".", ESCAPED_DOT)
            else:
                name = next(
                    (field for field in _fields_at(schema, path) if field.lower() == part.lower()), part.lower()
                )
            path += (name,)
        if isinstance(value, Mapping) and (value or len(path) == 1):
            yield from _dotted_items(value, schema, user_task, path)
        else:
            yield ".".join(path), value


def _fields_at(schema: type[Config], path: Sequence[str]) -> dict[str, Any]:
    fields = field_annotations(schema)
    for name in path:
        fields = field_annotations(fields.get(name))
    return fields


def _is_in_user_dictionary(schema: type[Config], path: tuple[str, ...]) -> bool:
    """Whether `path` lies within a key that is neither a section nor one of the trainer's."""
    return bool(path) and not is_trainer_key(path) and not _fields_at(schema, path) and path[0] in schema.model_fields


def _normalise_keys(layer: Layer, schema: type[Config], picked: dict[str, str]) -> tuple[dict[str, Any], list[str]]:
    """Return the layer's values by the schema's dotted keys, and notes on any keys that were translated."""
    values: dict[str, Any] = {}
    for key, value in _dotted_items(layer.values, schema, user_code.is_user_class(picked["task"])):
        if key in values and layer.source != _OVERRIDES:
            raise InputError(f"{layer.source}: {key} is given twice, in different spellings. Keep one.")
        values[key] = value
    file = None if layer.source == _OVERRIDES else Path(layer.source)
    return schema.translate_keys(values, picked.get("model.name"), file)


def _find_displaced_keys(merged: dict[str, Any], origin: dict[str, Layer], values: dict[str, Any]) -> dict[str, str]:
    """Return the keys of `merged` that conflict with the new `values`, each with the new key that displaces it."""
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
    return {key: new_key for key, new_key in displaced.items() if key in merged and key not in values}


def _merge(layers: list[Layer], problems: list[str] | None = None) -> Config:
    schema, picked = _pick_schema(layers)
    merged: dict[str, Any] = {}
    origin: dict[str, Layer] = {}  # the last layer that has set each key
    notes: list[str] = []
    for layer in layers:
        values, translation_notes = _normalise_keys(layer, schema, picked)
        notes += translation_notes
        for key, new_key in _find_displaced_keys(merged, origin, values).items():
            value = merged.pop(key)
            if value not in (None, []) and origin[key].by_user:
                notes.append(f"{key} {value}, from {origin[key].source}, is dropped, as {layer.source} sets {new_key}.")
        emptied = tuple(f"{key}." for key, value in values.items() if value == {})
        merged = {key: value for key, value in merged.items() if not key.startswith(emptied)} | values
        origin |= dict.fromkeys(values, layer)
    sources = {key: layer.source for key, layer in origin.items()}
    config = validate_config(schema, merged | picked, sources, layers[0].source, problems)
    config._notes = (*notes, *config.train.describe_uninherited_keys())
    return config


def flatten_overrides(values: Mapping[str, object]) -> list[str]:
    """Turn a mapping of config keys into the words of `--override`: a key, its value, the next key and so on."""
    return [str(word) for pair in values.items() for word in pair]
