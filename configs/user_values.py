"""Parsing the values of a user's own keys whose type does not say how to read text, such as `dict[str, Any]`."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from unraster.configs.yaml_text import Unquoted


def allowed_types(annotation: Any) -> list[Any]:
    """Return the types that `annotation` allows, without None and without `Annotated`."""
    if get_origin(annotation) is Annotated:
        return allowed_types(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [allowed for member in get_args(annotation) for allowed in allowed_types(member)]
    return [] if annotation is NoneType else [annotation]


def field_annotations(annotation: Any) -> dict[str, Any]:
    """Return the annotation of each key of a section. The result is empty if `annotation` is no section."""
    sections = [cls for cls in allowed_types(annotation) if isinstance(cls, type) and issubclass(cls, BaseModel)]
    return {name: field.annotation for section in sections for name, field in section.model_fields.items()}


def parse_untyped(value: Any, annotation: Any) -> Any:
    """Turn unquoted text in `value` into numbers and booleans, wherever pydantic would keep or refuse that text."""
    types = allowed_types(annotation)
    arguments = [argument for allowed in types for argument in get_args(allowed) if argument is not Ellipsis] or [Any]
    if isinstance(value, Mapping):
        fields = field_annotations(annotation)
        return {
            str(key) if isinstance(key, str) else key: parse_untyped(item, fields.get(key, arguments[-1]))
            for key, item in value.items()
        }
    if isinstance(value, list):
        # A tuple of this length has a type for each item.
        item_types = arguments if len(arguments) == len(value) else [arguments[0]] * len(value)
        return list(map(parse_untyped, value, item_types, strict=True))
    if not isinstance(value, Unquoted):
        return value
    choices = [choice for allowed in types if get_origin(allowed) is Literal for choice in get_args(allowed)]
    is_ambiguous = Any in types or object in types or (str in types and len(types) > 1)
    return value.parse() if is_ambiguous or (choices and value not in choices) else str(value)
