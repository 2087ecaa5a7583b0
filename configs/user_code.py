"""`task: file.py:Class`: importing a user's own task, with its folder where their script's would be."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from unraster.errors import InputError, suggest_name

_CHECKOUT = Path(__file__).resolve().parents[1]


def is_user_class(task: str) -> bool:
    return ":" in task or task.lower().endswith(".py")


def file_of(task: str) -> Path:
    return Path(task.rpartition(":")[0])


def resolve_reference(task: str, source: str) -> str:
    """With an absolute path. A relative one starts from the working folder, or else from that of the config."""
    file, _, name = task.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f"{source}: task is {task!r}. Name a Python file and a class in it, as in my_task.py:MyTask.")
    for folder in (Path(), Path(source).parent):
        if (path := folder / Path(file).expanduser()).is_file():
            return f"{path.resolve()}:{name}"
    raise InputError(f"{source}: task names {file}, and there is no such file. Give its path from the working folder.")


def import_task_class(task: str) -> Any:
    """Runs the file, so `task` must come from the user and never from a checkpoint."""
    path, name = file_of(task), task.rpartition(":")[2]
    # `python train.py` has put the checkout first, whose `models` and `losses` would hide the user's.
    sys.path[:] = [
        str(path.parent),
        *(each for each in sys.path if Path(each).resolve() not in (_CHECKOUT, path.parent)),
    ]
    # Under its own name: spawned ranks and the user's other files find it by that.
    module = import_module(path.stem) if "." not in path.stem else None
    if module is None or Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise InputError(
            f"{path} cannot be imported, as the name {path.stem!r} is taken or has a dot. Rename the file."
        )
    tasks: dict[str, Any] = {
        key: value for key, value in vars(module).items() if isinstance(value, type) and hasattr(value, "datasets")
    }
    if not hasattr(tasks.get(name), "schema"):
        own = [key for key, value in tasks.items() if value.__module__ == module.__name__ and key != name]
        cure = suggest_name(name, own) if own else "Derive it from unraster.Task."
        raise InputError(f"{path} has no task called {name}. {cure}")
    if missing := sorted(tasks[name].__abstractmethods__):
        raise InputError(f"{path}: {name} lacks {', '.join(missing)}. Every task has these methods.")
    return tasks[name]
