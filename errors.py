"""The errors that reach a user as a message, not as a traceback."""

import difflib
import importlib.util
import sys
from collections.abc import Callable, Collection, Sequence


class InputError(Exception):
    """Bad input. The message names the file, the place in it and the cure."""

    exit_status = 2


class RunError(Exception):
    """A failure while running that is neither bad input nor a bug, such as a loss that diverged."""

    exit_status = 1


def exit_status(command: Callable[[], None]) -> int:
    """Run a command and give its exit status. A bug keeps its traceback."""
    try:
        command()
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(sorted(known))}."


def listing(items: Sequence[object], most: int = 8) -> str:
    """The first few items and a count of the rest, so that one message can cover a whole file."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(str(item) for item in items[:most]) + rest


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise InputError(f"This needs {listing(missing)}. In unraster's folder, run: pip install '.[{extra}]'")
