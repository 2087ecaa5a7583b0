"""The keys of a config section as command-line flags."""

import argparse
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from unraster.configs.schema import Section
from unraster.configs.user_values import allowed_types
from unraster.errors import flag_name


def add_section_flags(parser: argparse._ActionsContainer, section: type[Section]) -> None:
    """Add a flag for each key of `section`, with the key's description as its help. An absent flag gives None."""
    for key, field in section.model_fields.items():
        kind, *_ = allowed_types(field.annotation)
        options: dict[str, Any]
        if kind is bool:
            options = {"action": "store_true"}
        elif get_origin(kind) is Literal:
            options = {"choices": get_args(kind)}
        elif get_origin(kind) is tuple:
            options = {"type": _parser_for(get_args(kind)[0]), "nargs": "+"}
        elif get_origin(kind) is dict:
            options = {"type": _parser_for(tuple[get_args(kind)], "="), "nargs": "+", "metavar": "NAME=VALUE"}  # type: ignore[misc]
        else:
            options = {"type": _parser_for(field.rebuild_annotation())}
        parser.add_argument(flag_name(key), default=None, help=field.description, **options)


def read_section_flags[SectionType: Section](arguments: argparse.Namespace, section: type[SectionType]) -> SectionType:
    """Return the section that the flags of `add_section_flags` describe."""
    values = {}
    for key, field in section.model_fields.items():
        if (value := getattr(arguments, key)) is not None:
            values[key] = dict(value) if get_origin(field.annotation) is dict else value
    return section.model_validate(values)


def _parser_for(annotation: Any, separator: str | None = None) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if separator and text.count(separator) != 1:
            raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME{separator}VALUE")
        try:
            return TypeAdapter(annotation).validate_python(text.split(separator) if separator else text)
        except ValidationError as error:
            raise argparse.ArgumentTypeError(f"{text!r}: {error.errors()[0]['msg']}") from None

    return parse
