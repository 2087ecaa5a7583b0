"""Flags and value types that several subcommands share."""

import argparse
import math
import re
from pathlib import Path

from unraster.jobs import shipped_weights


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def positive_float(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def non_negative_float(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return float(text)


def value_or_colour(text: str) -> int | str:
    return text if re.fullmatch("#[0-9a-fA-F]{6}", text) else int(text)


def add_mask_flags(parser: argparse.ArgumentParser) -> None:
    values = {"type": value_or_colour, "nargs": "+", "default": (), "metavar": "VALUE"}
    parser.add_argument("--mask-class", **values, help="a mask's values that are the network, such as 2 or '#ff0000'")  # type: ignore[arg-type]
    parser.add_argument("--ignore-values", **values, help="those that mean 'not labelled'")  # type: ignore[arg-type]


def add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--override", nargs="+", action="extend", default=[], metavar="KEY VALUE", help=f"such as {example}"
    )


def add_overwrite(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def add_model_path(parser: argparse.ArgumentParser) -> None:
    """Add the positional argument MODEL."""
    help_text = f"a checkpoint, a run folder for its best one, or {' or '.join(shipped_weights())}"
    parser.add_argument("model", type=Path, metavar="MODEL", help=help_text)


def add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--task", metavar="FILE.py:CLASS", help="the task of a model that was trained with one of your own"
    )


def overrides_with_task(arguments: argparse.Namespace) -> list[str]:
    return [*arguments.override, *(["task", arguments.task] if arguments.task else [])]
