"""The built-in tasks and their applications by name, and making the ones that a config names."""

from typing import Any

import torch

from unraster.configs.schema import Config
from unraster.configs.user_code import import_task_class, is_user_class
from unraster.jobs import JOB_OF_TASK
from unraster.registry import Registry
from unraster.tasks.application import Application
from unraster.tasks.base import Task

TASKS: Registry[type[Task[Any, Any]]] = Registry(
    "task", modules={task: f"unraster.tasks.{job}" for task, job in JOB_OF_TASK.items()}
)
APPLICATIONS: Registry[type[Application]] = Registry(
    "task", modules={task: f"unraster.tasks.{job}.application" for task, job in JOB_OF_TASK.items()}
)


def make_task(config: Config, device: torch.device) -> Task[Any, Any]:
    """Create the task that `config.task` names: a registered one, or a class from a user's file."""
    task_class = import_task_class(config.task) if is_user_class(config.task) else TASKS.get(config.task)
    return task_class(config, device)


def registered_name(task: Task[Any, Any]) -> str | None:
    """Return the name under which `task` is registered, or for a user's task that of the one it is derived from."""
    return TASKS.name_of_base(type(task)) if is_user_class(task.config.task) else task.config.task


def make_application(task: Task[Any, Any]) -> Application:
    """Create the task's application. A user's task without one gets that of the task it is derived from."""
    if task.application:
        return task.application(task)
    name = registered_name(task)
    return APPLICATIONS.get(name)(task) if name else Application(task)
