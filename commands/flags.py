"""Flags and value types that several subcommands share."""

import argparse
import math
import re
from functools import partial
from pathlib import Path

from unraster.jobs import shipped_weights


def positive_int(text: str) -> int:
    """Parse a whole number above 0."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def non_negative_int(text: str) -> int:
    """Parse a whole number that is 0 or more."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def positive_float(text: str) -> float:
    """Parse a finite number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def non_negative_float(text: str) -> float:
    """Parse a finite number that is 0 or more."""
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return float(text)


def value_or_colour(text: str) -> int | str:
    """Parse a mask's value: a whole number, or a colour such as `#ff0000`, which stays a string."""
    return text if re.fullmatch("#[0-9a-fA-F]{6}", text) else int(text)


def add_mask_flags(parser: argparse.ArgumentParser) -> None:
    """Add `--mask-class` and `--ignore-values`."""
    add = partial(parser.add_argument, type=value_or_colour, nargs="+", default=(), metavar="VALUE")
    add("--mask-class", help="a mask's values that are the network, such as 2 or '#ff0000'")
    add("--ignore-values", help="a mask's values that mean 'not labelled'")


def add_device(parser: argparse.ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument(
        "--device", choices=("auto", "cuda", "cpu"), default="auto", help="default: a GPU if there is one"
    )


def add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    """Add `--override`, whose help shows `example`."""
    parser.add_argument(
        "--override", nargs="+", action="extend", default=[], metavar="KEY VALUE", help=f"such as {example}"
    )


def add_overwrite(parser: argparse._ActionsContainer) -> None:
    """Add `--overwrite` to a parser, or to a group of its flags."""
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def add_model_path(parser: argparse.ArgumentParser) -> None:
    """Add the positional argument MODEL."""
    help_text = f"a checkpoint, a run folder for its best one, or {' or '.join(shipped_weights())}"
    parser.add_argument("model", type=Path, metavar="MODEL", help=help_text)


def add_task(parser: argparse.ArgumentParser) -> None:
    """Add `--task`, which names a user's task, as a checkpoint may never cause an import."""
    parser.add_argument(
        "--task", metavar="FILE.py:CLASS", help="the task of a model that was trained with one of your own"
    )


def overrides_with_task(arguments: argparse.Namespace) -> list[str]:
    """Return the words of `--override`, with `--task` added as the key `task`."""
    return [*arguments.override, "task", arguments.task] if arguments.task else arguments.override
