"""`unraster export MODEL --out FILE.onnx`"""

import argparse
import sys
from pathlib import Path

from unraster.commands.flags import (
    add_model_path,
    add_overrides,
    add_overwrite,
    add_task,
    overrides_with_task,
    positive_int,
)
from unraster.errors import InputError, format_list
from unraster.runtime.files import require_new, require_not_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `unraster export` to `parser`."""
    add = parser.add_argument
    add_model_path(parser)
    add(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help=".onnx, or .pt for a small checkpoint that cannot resume",
    )
    add("--nodes", type=positive_int, default=128, help="the most nodes that an ONNX model finds (default: 128)")
    add_task(parser)
    add_overwrite(parser)
    add_overrides(parser, "output.rotations 8")


def run(arguments: argparse.Namespace) -> None:
    """Write the model in the format that the suffix of `--out` picks."""
    out = arguments.out
    if out.suffix.lower() not in (".onnx", ".pt"):
        raise InputError(f"--out {out}: the suffix picks the format, so end the name with .onnx or .pt.")
    require_new([out], arguments.overwrite)

    from unraster.inference.export import write_onnx, write_weights
    from unraster.tasks.load import load_model

    overrides = overrides_with_task(arguments)
    model = load_model(arguments.model, "cpu", overrides)
    require_not_inputs([out], [model.path])
    remark = ""
    if out.suffix.lower() == ".onnx":
        difference = write_onnx(model, out, arguments.nodes)
        if difference is None:
            remark = (
                " The model finds nothing in the example input, so its results could not be compared with PyTorch's."
            )
        else:
            remark = f" Under onnxruntime its results are within {difference:.1g} of PyTorch's."
    elif file_keys := write_weights(model, out, overrides):
        remark = f" It does not hold the files of {format_list(file_keys)}: name them with --override when you use it."
    print(f"Wrote {out}.{remark}", file=sys.stderr)
