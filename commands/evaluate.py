"""`unraster evaluate MODEL [DATA] [--out DIR] [--json]`"""

import argparse
import sys
from pathlib import Path

from unraster.commands.flags import add_overrides, add_overwrite
from unraster.commands.tables import print_scores
from unraster.commands.with_model import add_model_arguments, open_model, run_on_ranks
from unraster.errors import InputError
from unraster.runtime.files import require_new

REPORT_FILES = ("report.html", "samples.png", "scores.json")
_OUTPUTS_STEM = "outputs"  # what --save-outputs writes is files whose names begin so, or a folder of this name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `unraster evaluate` to `parser`."""
    add_model_arguments(parser)
    add = parser.add_argument
    add("data", type=Path, nargs="?", metavar="DATA", help="labelled data (default: the run's validation data)")
    add("--labels", type=Path, metavar="PATH", help="the labels of DATA, where they are not in it")
    add("--out", type=Path, metavar="DIR", help="write report.html, samples.png and scores.json there")
    add("--save-outputs", action="store_true", help="write every prediction to --out as well")
    add("--json", action="store_true", help="print the scores as one JSON object, and nothing else")
    add_overwrite(parser)
    add_overrides(parser, "data.ignore_elements Cu")


def run(arguments: argparse.Namespace) -> None:
    """Check the flags and the files to be written, then score the model."""
    if arguments.out and arguments.out.is_file():
        raise InputError(f"--out {arguments.out} is a file. Give a folder for the report.")
    if arguments.save_outputs and not arguments.out:
        raise InputError("--save-outputs needs a folder to save to. Give --out DIR.")
    if arguments.labels and not arguments.data:
        raise InputError("--labels are those of DATA. Name that too, after the model.")
    if out := arguments.out:
        paths = [out / name for name in REPORT_FILES]
        if arguments.save_outputs:
            paths += filter(Path.is_file, [*out.glob(f"{_OUTPUTS_STEM}*"), *out.glob(f"{_OUTPUTS_STEM}/**/*")])
        require_new(paths, arguments.overwrite)
    run_on_ranks(score_model, arguments)


def score_model(_: object, arguments: argparse.Namespace) -> None:
    """Score the model on every rank. Rank 0 prints the scores and writes the report."""
    from unraster.inference.evaluation import evaluate, headline_scores
    from unraster.runtime.distributed.collectives import rank

    if arguments.save_outputs:
        arguments.override += ["train.save_val", "true"]
    model = open_model(arguments)
    evaluation = evaluate(model, arguments.data, arguments.labels, examples=arguments.out is not None)
    if rank() > 0:
        return
    scores = evaluation.scores if arguments.json else headline_scores(evaluation.scores)
    print_scores(scores, evaluation.scored_on, as_json=arguments.json)
    if arguments.out:
        from unraster.inference.report import write_report

        title = f"{arguments.model} on {arguments.data or 'its validation data'}"
        write_report(evaluation, model, title, arguments.out)
        if arguments.save_outputs:
            evaluation.save_outputs(arguments.out / _OUTPUTS_STEM)
        print(f"Report: {arguments.out / 'report.html'}", file=sys.stderr)
