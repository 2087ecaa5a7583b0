"""`unraster evaluate MODEL [DATA] [--out DIR] [--json]`"""

import argparse
import json
import sys
from pathlib import Path

from ..errors import InputError
from .flags import add_model, add_overrides
from .tables import score_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("data", type=Path, nargs="?", metavar="DATA", help="labelled data (default: the run's validation data)")
    add("--labels", type=Path, metavar="PATH", help="the labels of DATA, where they are not in it")
    add("--out", type=Path, metavar="DIR", help="write report.html, samples.png and scores.json there")
    add("--json", action="store_true", help="print the scores as one JSON object, and nothing else")
    add_overrides(parser, "data.ignore_elements Cu")


def run(arguments: argparse.Namespace) -> None:
    if arguments.out and arguments.out.is_file():
        raise InputError(f"--out {arguments.out} is a file. Give a folder for the report.")
    if arguments.labels and not arguments.data:
        raise InputError("--labels are those of DATA. Name that too, after the model.")

    from ..inference.evaluation import evaluate, headline
    from ..inference.model import load_model
    from ..runtime.hardware import tune_process

    tune_process()
    model = load_model(arguments.model, arguments.device, arguments.override)
    evaluation = evaluate(model, arguments.data, arguments.labels, examples=arguments.out is not None)
    print(json.dumps(evaluation.scores) if arguments.json else score_table(headline(evaluation.scores)))
    if arguments.out:
        from ..inference.report import write_report

        title = f"{arguments.model} on {arguments.data or 'its validation data'}"
        write_report(evaluation, model.application, title, arguments.out)
        print(f"Report: {arguments.out / 'report.html'}", file=sys.stderr)
