"""The errors that reach a user as a message and not as a traceback, and helpers for wording them."""

import difflib
import importlib.util
import signal
import sys
import traceback
from collections.abc import Callable, Collection, Sequence


class Exit(Exception):
    """The base of the errors that end a command with a message and an exit status."""

    exit_status = 1
    prefix = "error: "


class InputError(Exit):
    """Bad input. The message names the file, the place in it and the cure."""

    exit_status = 2


class RunError(Exit):
    """A failure while running that is neither bad input nor a bug, such as a loss that diverged."""


class Stopped(Exit):
    """A run that was told to stop, or whose ranks have already printed why they ended."""

    prefix = ""

    def __init__(self, message: str, exit_status: int) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Terminated(KeyboardInterrupt):
    """Raised by a signal, which is its argument. It ends a command as Ctrl-C does, so temporary files are removed."""


# The end of a sentence whose subject is the input.
OUT_OF_MEMORY = "needs more memory than there is. Use a machine with more, or cut the input into parts."


def signal_exit_status(signum: int) -> int:
    """Return the exit status by which shells report a process that this signal has ended."""
    return 128 + signum


def format_error(error: BaseException, above_traceback: str = "") -> tuple[int, str]:
    """Return the exit status for an exception, and the text to print: its message, or for a bug its traceback."""
    if isinstance(error, Exit):
        return error.exit_status, f"{error.prefix}{error}"
    return 1, above_traceback + "".join(traceback.format_exception(error)).rstrip()


def run_command(command: Callable[[], None]) -> int:
    """Run a command and return its exit status. A bug keeps its traceback."""
    try:
        command()
    except Exit as error:
        status, message = format_error(error)
        if message:
            print(message, file=sys.stderr)
        return status
    except MemoryError:
        print(f"error: This {OUT_OF_MEMORY}", file=sys.stderr)
        return 1
    except Terminated as stop:
        print(f"Stopped by {stop.args[0].name}.", file=sys.stderr)
        return signal_exit_status(stop.args[0])
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return signal_exit_status(signal.SIGINT)
    return 0


def suggest_name(name: str, known: Collection[str]) -> str:
    """Return a sentence that offers the closest of the `known` names, or lists them all if none is close."""
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(sorted(known))}."


def format_list(items: Sequence[object], limit: int = 8) -> str:
    """Join the first `limit` items with commas and count the rest, so that one message can cover a whole file."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(str(item) for item in items[:limit]) + rest


def raise_faults(faults: Sequence[str], limit: int = 5) -> None:
    """If there are any `faults`, raise one InputError that shows the first `limit` and counts the rest."""
    lines = list(faults[:limit])
    if len(faults) > limit:
        lines.append(f"There are {len(faults) - limit} more such faults.")
    if lines:
        raise InputError("\n".join(lines))


def require_extra(extra: str, *modules: str) -> None:
    """Raise InputError, with the pip command for the optional dependencies `extra`, if a module is missing."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise InputError(f"This needs {format_list(missing)}. In unraster's folder, run: pip install '.[{extra}]'")


# Spells an option, such as `pixel_size`, as the user would write it. A reader that serves the command line, Python
# and configs takes one of the three functions below, so that its messages name the cure in the user's terms.
type OptionName = Callable[[str], str]


def flag_name(option: str) -> str:
    """Spell an option as a flag: `--pixel-size`."""
    return f"--{option.replace('_', '-')}"


def keyword_name(option: str) -> str:
    """Spell an option as a keyword argument: `pixel_size=`."""
    return f"{option}="


def data_key_name(option: str) -> str:
    """Spell an option as a config key: `data.pixel_size`."""
    return f"data.{option}"
