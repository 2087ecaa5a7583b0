"""Finding the model that `model.name` names, and the schema that has that model's keys.

A built-in task's schema has the keys of its default model, so that the usual config loads without torch. For another
model, the sections that its class declares take their place.
"""

import functools
import pkgutil
from typing import Any

from pydantic import create_model

from unraster.configs.schema import Config
from unraster.configs.user_code import import_class, is_user_class
from unraster.errors import InputError


def find_model_class(schema: type[Config], name: str, source: object = "config") -> Any:
    """Return the registered model called `name`, or import `file.py:Class`. Errors blame `source`."""
    base = model_base_class(schema)
    if not is_user_class(name):
        return base.registry.get(name, source)
    base_name = str(schema.model_base).replace(":", ".")
    model = import_class(name, "model", base_name, lambda cls: issubclass(cls, base))
    parent = next(parent for parent in model.__mro__ if parent.__module__.startswith("unraster.models."))
    if not issubclass(model.Config, parent.Config):
        raise InputError(f"{name}: its Config lacks keys that are needed. Derive it from {parent.__name__}.Config.")
    return model


def model_base_class(schema: type[Config]) -> Any:
    """Return the class from which all models of the schema's task derive."""
    assert schema.model_base is not None
    return pkgutil.resolve_name(schema.model_base)


def is_model_name(schema: type[Config], name: str) -> bool:
    """Whether `name` is a registered model of the schema's task, or a class in a file."""
    return is_user_class(name) or name in model_base_class(schema).registry.names()


def schema_for_model(schema: type[Config], name: str, source: object = "config") -> type[Config]:
    """Return `schema` with the sections of the model `name`, and of its loss."""
    if name == _default_model_name(schema):
        return schema
    find_model_class(schema, name, source)  # so that its errors name the source
    return _derive_schema(schema, name)


def _default_model_name(schema: type[Config]) -> str:
    section: Any = schema.model_fields["model"].annotation
    return str(section.model_fields["name"].default)


@functools.cache
def _derive_schema(schema: type[Config], name: str) -> type[Config]:
    sections = find_model_class(schema, name).config_sections()
    # A section that the model shares with the default one stays as it is, with any keys that a derived task has added.
    if is_model_name(schema, default := _default_model_name(schema)):
        shared = find_model_class(schema, default).config_sections()
        sections = {key: section for key, section in sections.items() if section is not shared.get(key)}
    fields: dict[str, Any] = {key: (section, ...) for key, section in sections.items()}
    derived = create_model(schema.__name__, __base__=schema, **fields)

    def reduce(config: Config) -> tuple[Any, ...]:
        """Spawned ranks cannot import a class that is made here, so they make it again."""
        return _new_config, (schema, name), config.__getstate__()

    derived.__reduce__ = reduce  # type: ignore[assignment, method-assign]
    return derived


def _new_config(schema: type[Config], name: str) -> Config:
    derived = _derive_schema(schema, name)
    return derived.__new__(derived)
