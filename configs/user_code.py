"""Classes from a user's own files, which a config names as `file.py:Class`: a task, or a model."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from unraster.errors import InputError, suggest_name

_CHECKOUT = Path(__file__).resolve().parents[1]


def is_user_class(name: str) -> bool:
    """Whether `name` refers to a file, and not to something that is registered."""
    return ":" in name or name.lower().endswith(".py")


def file_of(reference: str) -> Path:
    """Return the file of `file.py:Class`."""
    return Path(reference.rpartition(":")[0])


def user_class_flags(references: Mapping[str, str]) -> list[str]:
    """Return the flags with which a command is given these classes, which are listed by their config keys."""
    return [f"--task {name}" if key == "task" else f"--override {key} {name}" for key, name in references.items()]


def resolve_reference(reference: str, key: str, source: str) -> str:
    """Make the path in `file.py:Class` absolute. It is the value of `key` in the config file `source`.

    A relative path starts from the working folder, or else from the folder of `source`.
    """
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        example = "my_task.py:MyTask" if key == "task" else "my_model.py:MyModel"
        raise InputError(f"{source}: {key} is {reference!r}. Name a Python file and a class in it, as in {example}.")
    for folder in (Path(), Path(source).parent):
        if (path := folder / Path(file).expanduser()).is_file():
            return f"{path.resolve()}:{name}"
    raise InputError(f"{source}: {key} names {file}, and there is no such file. Give its path from the working folder.")


def import_task_class(reference: str) -> Any:
    """Import a user's task. This runs the file, so `reference` must never come from a checkpoint."""
    # This layer is free of torch, so it knows a task by its attributes.
    return import_class(
        reference, "task", "unraster.Task", lambda cls: hasattr(cls, "datasets") and hasattr(cls, "schema")
    )


def import_class(reference: str, kind: str, base_name: str, fits: Callable[[type], bool]) -> Any:
    """Import `file.py:Class`, with the file's folder first on `sys.path`. This runs the file.

    The class must pass `fits`. Error messages call it a `kind`, which is to be derived from `base_name`.
    """
    path, name = file_of(reference), reference.rpartition(":")[2]
    # `python train.py` has put the checkout first, whose `models` and `losses` would hide the user's.
    others = [folder for folder in sys.path if Path(folder).resolve() not in (_CHECKOUT, path.parent)]
    sys.path[:] = [str(path.parent), *others]
    # It is imported under its own name, by which spawned ranks and the user's other files find it.
    module = import_module(path.stem) if "." not in path.stem else None
    if module is None or Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise InputError(
            f"{path} cannot be imported, as the name {path.stem!r} is taken or has a dot. Rename the file."
        )
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type) and fits(value)}
    if name not in classes:
        defined_here = [key for key, value in classes.items() if value.__module__ == module.__name__]
        cure = suggest_name(name, defined_here) if defined_here else f"Derive it from {base_name}."
        raise InputError(f"{path} has no {kind} called {name}. {cure}")
    if missing := sorted(getattr(classes[name], "__abstractmethods__", ())):
        raise InputError(f"{path}: {name} lacks {', '.join(missing)}. Every {kind} has these methods.")
    return classes[name]
