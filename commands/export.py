"""`unraster export MODEL --out FILE.onnx`"""

import argparse
import sys
from pathlib import Path

from ..errors import InputError, listing
from .flags import add_overrides, positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a checkpoint, a run folder for its best one, or afm-co")
    add(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help=".onnx, or .pt for a small checkpoint that cannot resume",
    )
    add("--nodes", type=positive_int, default=128, help="the most atoms that an ONNX model finds (default: 128)")
    add_overrides(parser, "task FILE.py:CLASS")


def run(arguments: argparse.Namespace) -> None:
    out = arguments.out
    if out.suffix.lower() not in (".onnx", ".pt"):
        raise InputError(f"--out {out}: the suffix picks the format, so end the name with .onnx or .pt.")
    if out.suffix.lower() == ".pt" and out.exists():
        raise InputError(f"{out} exists, and may be a checkpoint. Remove it, or choose another --out.")

    from ..inference.export import write_onnx, write_weights
    from ..tasks.trained import load_model

    model = load_model(arguments.model, "cpu", arguments.override)
    if out.suffix.lower() == ".pt":
        needed = write_weights(model, out, arguments.override)
        more = f" It does not hold the files of {listing(needed)}: name them with --override when you use it."
        print(f"Wrote {out}.{more * bool(needed)}", file=sys.stderr)
    else:
        gap = write_onnx(model, out, max(8, arguments.nodes))
        print(f"Wrote {out}. Under onnxruntime its results are within {gap:.1g} of PyTorch's.", file=sys.stderr)
