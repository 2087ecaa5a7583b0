"""The built-in tasks and their applications by name, and making the task that a config names."""

from typing import TYPE_CHECKING, Any

import torch

from unraster.configs.schema import JOBS, Config
from unraster.configs.user_code import import_task_class, is_user_class
from unraster.registry import Registry
from unraster.tasks.application import Application
from unraster.tasks.base import Task

if TYPE_CHECKING:  # Ignite takes a second to import, and prediction does without
    from unraster.tasks.application import Application

if TYPE_CHECKING:  # matplotlib takes a second to import, and prediction does without
    pass

if TYPE_CHECKING:  # Ignite takes a second to import, and prediction does without
    pass


MODULES = tuple(f"{__package__}.{job}" for job in JOBS)
TASKS: Registry[type[Task[Any, Any]]] = Registry("task", MODULES)


def make_task(config: Config, device: torch.device) -> Task[Any, Any]:
    return (import_task_class if is_user_class(config.task) else TASKS.get)(config.task)(config, device)


APPLICATIONS: Registry[type[Application]] = Registry("task", (*(f"{module}.application" for module in MODULES),))


def make_application(task: Task[Any, Any]) -> Application:
    """A user's task that has none of its own inherits that of the built-in task that it is derived from."""
    if task.application:
        return task.application(task)
    name = TASKS.name_of_base(type(task)) if is_user_class(task.config.task) else task.config.task
    return APPLICATIONS.get(name)(task) if name else Application(task)
