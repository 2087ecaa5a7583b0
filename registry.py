"""The one way in which a name picks a piece of code."""

import pkgutil
from collections.abc import Callable, Mapping
from importlib import import_module

from unraster.errors import InputError, suggest_name


class Registry[Entry]:
    """Entries by name, whose modules are imported only when they are needed.

    `key` is what error messages call the name. The built-in entries register themselves either in the modules of
    `package`, so that a new one is a new file there, or in the module that `modules` gives for each name.
    """

    def __init__(self, key: str, *, package: str | None = None, modules: Mapping[str, str] | None = None) -> None:
        self._key, self._package, self._modules = key, package, modules or {}
        self._entries: dict[str, Entry] = {}

    def register[Registered](self, name: str) -> Callable[[Registered], Registered]:
        """Return a decorator that registers a class or a function under `name`, which must be new."""

        def add(entry: Registered) -> Registered:
            if name in self._entries:
                raise ValueError(f"{name!r} is already registered for {self._key}")
            self._entries[name] = entry  # type: ignore[assignment]
            return entry

        return add

    def names(self) -> list[str]:
        """Return all names in alphabetical order."""
        self._import_package()
        return sorted(self._entries.keys() | self._modules.keys())

    def get(self, name: str, source: object = "config") -> Entry:
        """Return the entry called `name`, or raise an InputError that blames `source`."""
        if name not in self._entries:
            if name in self._modules:
                import_module(self._modules[name])
            self._import_package()
        if name not in self._entries:
            cure = suggest_name(name, self.names())
            raise InputError(f"{source}: {self._key} is {name!r}, which is not registered. {cure}")
        return self._entries[name]

    def name_of_base(self, derived: type) -> str | None:
        """Return the name of the nearest registered class that `derived` inherits from, if there is one."""
        names = {entry: name for name, entry in self._entries.items()}
        return next((names[base] for base in derived.__mro__ if base in names), None)

    def _import_package(self) -> None:
        if self._package:
            for module in pkgutil.iter_modules(import_module(self._package).__path__):
                import_module(f"{self._package}.{module.name}")
            self._package = None
