"""`unraster init DATA --out FILE`"""

import argparse
import sys
from pathlib import Path

from unraster.commands.flags import add_overrides, add_overwrite
from unraster.errors import InputError
from unraster.jobs import JOB_OF_TASK
from unraster.runtime.files import atomic_write, require_new, require_not_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `unraster init` to `parser`."""
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="labelled data: a file or a folder")
    add("--out", type=Path, default=Path("config.yaml"), metavar="FILE", help="default: config.yaml")
    add("--task", choices=JOB_OF_TASK, help="default: what the files look like")
    add_overwrite(parser)
    add_overrides(parser, "data.pixel_size 0.125")


def run(arguments: argparse.Namespace) -> None:
    """Detect the task unless `--task` names it, then write a starter config and print it."""
    require_new([arguments.out], arguments.overwrite)
    require_not_inputs([arguments.out], [arguments.data])
    if len(arguments.override) % 2:
        raise InputError("--override takes pairs, as in `data.pixel_size 0.125`.")

    from unraster.tasks.detect import detect_task
    from unraster.tasks.starter_config import starter_config

    task = arguments.task or detect_task(arguments.data, arguments.override)
    text = starter_config(arguments.data, task, arguments.override)
    with atomic_write(arguments.out) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")
    print(f"{text}\nWrote {arguments.out}. Next: unraster check --config {arguments.out}", file=sys.stderr)
