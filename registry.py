"""The one way in which a name in a config picks a piece of code."""

from collections.abc import Callable
from importlib import import_module

from unraster.errors import InputError, suggest_name


class Registry[Entry]:
    """Names and their entries. `modules` hold the built-in entries, and are imported when they are needed."""

    def __init__(self, key: str, modules: tuple[str, ...] = ()) -> None:
        self._key = key
        self._modules = modules
        self._entries: dict[str, Entry] = {}

    def register(self, name: str) -> Callable[[Entry], Entry]:
        def add(entry: Entry) -> Entry:
            if name in self._entries:
                raise ValueError(f"{name!r} is already registered for {self._key}")
            self._entries[name] = entry
            return entry

        return add

    def names(self) -> list[str]:
        for module in self._modules:
            import_module(module)
        return sorted(self._entries)

    def name_of_base(self, derived: type) -> str | None:
        """The name of the nearest entry that a class is derived from."""
        names = {entry: name for name, entry in self._entries.items()}
        return next((names[base] for base in derived.__mro__ if base in names), None)

    def get(self, name: str, source: object = "config") -> Entry:
        # One job must not pay for the imports of the others, so the module of its name is tried first.
        for module in sorted(self._modules, key=lambda module: f".{name}" not in module):
            if name not in self._entries:
                import_module(module)
        if name not in self._entries:
            raise InputError(
                f"{source}: {self._key} is {name!r}, which is not registered. {suggest_name(name, self.names())}"
            )
        return self._entries[name]
