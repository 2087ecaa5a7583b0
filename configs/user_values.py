"""The values of a user's own keys whose type does not say how to read text, such as those of `dict[str, Any]`."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from unraster.configs.yaml_text import Unquoted


def alternatives(kind: Any) -> list[Any]:
    """The types that an annotation allows, without None."""
    if get_origin(kind) is Annotated:
        return alternatives(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [each for part in get_args(kind) for each in alternatives(part)]
    return [] if kind is NoneType else [kind]


def fields_of(kind: Any) -> dict[str, Any]:
    """The annotation of each key, if `kind` is a section."""
    sections = [each for each in alternatives(kind) if isinstance(each, type) and issubclass(each, BaseModel)]
    return {name: field.annotation for each in sections for name, field in each.model_fields.items()}


def typed(value: Any, kind: Any) -> Any:
    """`value` with numbers and truth values where pydantic would keep, or refuse, their text."""
    options = alternatives(kind)
    arguments = [argument for option in options for argument in get_args(option) if argument is not Ellipsis]
    if isinstance(value, Mapping):
        fields, other = fields_of(kind), arguments[-1] if arguments else Any
        return {
            str(key) if isinstance(key, str) else key: typed(each, fields.get(key, other))
            for key, each in value.items()
        }
    if isinstance(value, list):
        kinds = arguments if len(arguments) == len(value) else [arguments[0] if arguments else Any] * len(value)
        return list(map(typed, value, kinds, strict=True))
    if not isinstance(value, Unquoted):
        return value
    choices = [choice for option in options if get_origin(option) is Literal for choice in get_args(option)]
    open_ended = Any in options or object in options or (str in options and len(options) > 1)
    return value.typed() if open_ended or (choices and value not in choices) else str(value)
