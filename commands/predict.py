"""`unraster predict MODEL INPUT ... --out PATH`"""

import argparse
import sys
from pathlib import Path

from unraster.commands.flags import add_overrides, add_overwrite, non_negative_int, positive_float
from unraster.commands.section_flags import add_section_flags
from unraster.commands.with_model import add_model_arguments, open_model, run_on_ranks
from unraster.errors import flag_name
from unraster.runtime.files import require_new, require_not_inputs
from unraster.tasks.options import option_sections, parse_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `unraster predict` to `parser`."""
    add_model_arguments(parser)
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="the files to predict on, or folders of them")
    add(
        "--out", type=Path, required=True, metavar="PATH", help="its suffix picks the format; {name} is an image's name"
    )
    add(
        "--index", type=non_negative_int, nargs="+", metavar="I", help="only these samples of each file, counted from 0"
    )
    add("--pixel-size", type=positive_float, help="in the model's unit, for inputs that record none")
    existing = parser.add_mutually_exclusive_group()
    add_overwrite(existing)
    existing.add_argument(
        "--skip-existing", action="store_true", help="predict only the inputs that have no result yet"
    )
    add_overrides(parser, "train.precision fp32")
    for job, section in option_sections().items():
        add_section_flags(parser.add_argument_group(f"options for {job} models"), section)


def run(arguments: argparse.Namespace) -> None:
    """Predict on as many ranks as were asked for."""
    run_on_ranks(predict, arguments)


def predict(_: object, arguments: argparse.Namespace) -> None:
    """Load the model and hand the request to its application, on every rank."""
    from unraster.runtime.distributed.collectives import rank, run_on_rank0
    from unraster.tasks.application import Request
    from unraster.tasks.registries import registered_name

    model = open_model(arguments)
    application = model.application
    options = {key: getattr(arguments, key) for section in option_sections().values() for key in section.model_fields}
    request = Request(
        arguments.inputs,
        arguments.out,
        arguments.index,
        arguments.pixel_size,
        parse_options(registered_name(model.task), options, flag_name),
        overwrite=arguments.overwrite,
        skip_existing=arguments.skip_existing,
    )
    if not application.handles_existing_outputs and run_on_rank0(lambda: _can_skip_out(arguments)):
        message = f"Skipped, as {arguments.out} is there already."
    else:
        message = application.predict(model.net, model.dtype, request)
    if rank() == 0 and message:
        print(message, file=sys.stderr)


def _can_skip_out(arguments: argparse.Namespace) -> bool:
    """Whether `--out` exists and is to be skipped. Raise an InputError if it exists and may not be replaced.

    This is all that can be checked for an application that does not say which files it writes.
    """
    out = arguments.out
    require_not_inputs([out], arguments.inputs)
    if arguments.skip_existing and out.is_file():
        return True
    require_new(filter(Path.is_file, out.rglob("*")) if out.is_dir() else [out], arguments.overwrite)
    return False
