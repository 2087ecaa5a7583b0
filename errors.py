"""The errors that reach a user as a message, not as a traceback."""

import difflib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Collection, Sequence


class Exit(Exception):
    """Ends a command with a message."""

    exit_status = 1
    prefix = "error: "


class InputError(Exit):
    """Bad input. The message names the file, the place in it and the cure."""

    exit_status = 2


class RunError(Exit):
    """A failure while running that is neither bad input nor a bug, such as a loss that diverged."""


class Stopped(Exit):
    """A run that was told to stop, or whose ranks have already said why they ended."""

    prefix = ""

    def __init__(self, message: str, exit_status: int) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Terminated(KeyboardInterrupt):
    """A signal that ends a command as Ctrl-C does, so that its temporary files are removed. The argument names it."""


OUT_OF_MEMORY = "needs more memory than there is. Use a machine with more, or cut the input into parts."


def format_error(error: BaseException, above_traceback: str = "") -> tuple[int, str]:
    """The exit status for an exception, and what to print."""
    if isinstance(error, Exit):
        return error.exit_status, f"{error.prefix}{error}"
    return 1, above_traceback + "".join(traceback.format_exception(error)).rstrip()


def run_command(command: Callable[[], None]) -> int:
    """Run a command and give its exit status. A bug keeps its traceback."""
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
        return 128 + stop.args[0]
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def suggest_name(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(sorted(known))}."


def format_list(items: Sequence[object], most: int = 8) -> str:
    """The first few items and a count of the rest, so that one message can cover a whole file."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(str(item) for item in items[:most]) + rest


def raise_faults(faults: Sequence[str], most: int = 5) -> None:
    """Raise one error for all `faults`, if there are any."""
    if faults:
        rest = [f"There are {len(faults) - most} more such faults."] * (len(faults) > most)
        raise InputError("\n".join([*faults[:most], *rest]))


def require_extra(extra: str, *modules: str) -> None:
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
