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
        (kind,) = allowed_types(field.annotation)
        options: dict[str, Any]
        if kind is bool:
            options = {"action": "store_true"}
        elif get_origin(kind) is Literal:
            options = {"choices": get_args(kind)}
        else:
            options = {"type": _parser_for(field.rebuild_annotation())}
        parser.add_argument(flag_name(key), default=None, help=field.description, **options)


def _parser_for(annotation: Any) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return TypeAdapter(annotation).validate_python(text)
        except ValidationError as error:
            raise argparse.ArgumentTypeError(f"{text!r}: {error.errors()[0]['msg']}") from None

    return parse
