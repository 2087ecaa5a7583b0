"""Checking merged config values against a schema, with messages that name the file, the key and the cure."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from unraster.configs.schema import LENGTH_KEYS, Config, Section, TrainConfig
from unraster.configs.user_code import is_user_class
from unraster.configs.user_values import parse_untyped
from unraster.configs.yaml_text import to_plain_text
from unraster.errors import InputError, suggest_name

ESCAPED_DOT = "\0"  # in a dotted key, stands for a dot that is part of a name, as in {"layer1.0": 0.1}


def is_trainer_key(path: Sequence[str]) -> bool:
    """Whether the parts of a dotted key lead into one of the `train` keys that every task has."""
    return len(path) > 1 and path[0] == "train" and path[1] in TrainConfig.model_fields


def validate_config(
    schema: type[Config],
    values: dict[str, Any],
    sources: dict[str, str],
    default_source: str,
    tolerated: list[str] | None = None,
) -> Config:
    """Build a config from `values` by dotted key, or raise one InputError for all faults.

    `sources` names the file that each key is from. If `tolerated` is given, the faults are added to it instead and
    their keys are left out, provided that the rest is a valid config.
    """
    nested, problems = _nest(schema, values, sources, default_source)
    if is_user_class(values["task"]):
        trainer_values = {key: value for key, value in nested["train"].items() if is_trainer_key(["train", key])}
        nested = parse_untyped(nested, schema)
        nested["train"] |= trainer_values
    nested = to_plain_text(nested)

    def try_to_validate() -> Config | None:
        """On failure, add to `problems` and take the faulty keys out of `nested`."""
        try:
            return schema.model_validate(nested)
        except ValidationError as error:
            messages = [_describe_error(details, sources, default_source) for details in error.errors()]
            problems.extend([message for message in messages if message not in problems])
            _drop_faulty_keys(nested, error)
            return None

    config = try_to_validate()
    if tolerated is not None and (config := config or try_to_validate()):
        tolerated.extend(problems)
        return config
    if config is None or problems:
        raise InputError("\n".join(problems))
    return config


def _nest(
    schema: type[Config], values: dict[str, Any], sources: dict[str, str], default_source: str
) -> tuple[dict[str, Any], list[str]]:
    """Return the dotted keys that the schema has as nested dictionaries, and a message for each other key."""
    sections = {
        name: field.annotation
        for name, field in schema.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
    }
    nested: dict[str, Any] = {name: {} for name in sections}
    problems = []
    for key, value in values.items():
        path = [part.replace(ESCAPED_DOT, ".") for part in key.split(".")]
        section = path[0]
        if key in sections:
            if value is not None:  # a heading with nothing under it is harmless
                problems.append(f"{sources[key]}: {key} is a section, not a value. Set a key in it: {key}.KEY")
        elif section not in schema.model_fields or (
            section in sections and path[1] not in sections[section].model_fields
        ):
            problems.append(f"{sources.get(key, default_source)}: {key} is not a key. {_suggest_key(key, sections)}")
        else:
            entries = nested
            for name in path[:-1]:
                if not isinstance(entries.get(name), dict):
                    entries[name] = {}
                entries = entries[name]
            entries[path[-1]] = {} if value == {} else value  # a new one, as later keys are put into it
    return nested, problems


def _drop_faulty_keys(nested: dict[str, Any], error: ValidationError) -> None:
    for details in error.errors():
        if len(details["loc"]) > 1 and isinstance(section := nested.get(str(details["loc"][0])), dict):
            section.pop(details["loc"][1], None)
    if not any(nested["train"].get(key) for key in LENGTH_KEYS):
        nested["train"]["max_steps"] = 1


def _suggest_key(key: str, sections: Mapping[str, type[Section]]) -> str:
    all_keys = [f"{name}.{field}" for name, section in sections.items() for field in section.model_fields]
    in_other_section = [candidate for candidate in all_keys if candidate.split(".")[1] == key.split(".")[-1]]
    return f"Did you mean {in_other_section[0]!r}?" if in_other_section else suggest_name(key, all_keys)


def _describe_error(details: ErrorDetails, sources: dict[str, str], default_source: str) -> str:
    key = ".".join(map(str, details["loc"][:2]))
    source = next((sources[name] for name in reversed(sources) if f"{name}.".startswith(f"{key}.")), default_source)
    if details["type"] == "missing":
        return f"{source}: {key} is not set. Add it to the config, or pass --override {key} VALUE"
    value = "" if isinstance(details["input"], dict) else f" is {details['input']!r}"
    return f"{source}: {key}{value}{': ' if key else ''}{details['msg'].removeprefix('Value error, ')}."
