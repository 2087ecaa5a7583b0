"""`unraster predict MODEL INPUT ... --out PATH`"""

import argparse
import sys
from pathlib import Path

from unraster.commands.flags import add_overrides, add_overwrite, natural, positive_float
from unraster.commands.section_flags import add_section_flags
from unraster.commands.with_model import add_model, on_ranks, open_model
from unraster.errors import flag_name
from unraster.tasks.options import option_sections, parse_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="the files to predict on, or folders of them",
    )
    add(
        "--out", type=Path, required=True, metavar="PATH", help="its suffix picks the format; {name} is an image's name"
    )
    add("--index", type=natural, nargs="+", metavar="I", help="only these samples of each file, counted from 0")
    add("--pixel-size", type=positive_float, help="in the model's unit, for inputs that record none")
    add_overwrite(existing := parser.add_mutually_exclusive_group())
    existing.add_argument(
        "--skip-existing", action="store_true", help="predict only the inputs that have no result yet"
    )
    add_overrides(parser, "train.precision fp32")
    for job, section in option_sections().items():
        add_section_flags(parser.add_argument_group(f"options for {job} models"), section)


def run(arguments: argparse.Namespace) -> None:
    on_ranks(predict, arguments)


def predict(_: object, arguments: argparse.Namespace) -> None:
    from unraster.runtime.distributed.collectives import rank, run_on_rank0
    from unraster.runtime.files import require_new, require_not_inputs
    from unraster.tasks.application import Request
    from unraster.tasks.registries import registered_name

    model, out = open_model(arguments), arguments.out
    given = {key: getattr(arguments, key) for section in option_sections().values() for key in section.model_fields}
    request = Request(
        arguments.inputs,
        out,
        arguments.index,
        arguments.pixel_size,
        parse_options(registered_name(model.task), given, flag_name),
        overwrite=arguments.overwrite,
        skip_existing=arguments.skip_existing,
    )

    def is_done() -> bool:
        """For a task that does not say which files it writes, all that is known is `--out` itself."""
        require_not_inputs([out], request.inputs)
        if not (request.skip_existing and out.is_file()):
            require_new(filter(Path.is_file, out.rglob("*")) if out.is_dir() else [out], request.overwrite)
        return request.skip_existing and out.is_file()

    if not model.application.checks_outputs and run_on_rank0(is_done):
        said = f"Skipped, as {out} is there already."
    else:
        said = model.application.predict(model.net, model.dtype, request)
    if rank() == 0 and said:
        print(said, file=sys.stderr)
