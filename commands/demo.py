"""`unraster demo [RECIPE] [--out DIR] [--override KEY VALUE ...]`"""

import argparse
import itertools
import os
import sys
import webbrowser
from pathlib import Path

from unraster.commands.evaluate import REPORT_FILES
from unraster.commands.flags import add_overrides
from unraster.commands.tables import print_scores
from unraster.configs.loader import load_config
from unraster.errors import InputError
from unraster.jobs import DEFAULT_TASK, JOBS
from unraster.runtime.files import require_new


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `unraster demo` to `parser`."""
    parser.add_argument(
        "recipe",
        nargs="?",
        default=DEFAULT_TASK,
        metavar="RECIPE",
        help=f"a task, such as {', '.join(job.tasks[0] for job in JOBS.values())} (default: {DEFAULT_TASK})",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder under demo/")
    parser.add_argument("--overwrite", action="store_true", help="replace a report that exists; never data or a run")
    add_overrides(parser, "train.max_minutes 5")


def run(arguments: argparse.Namespace) -> None:
    """Train a recipe on its demo data, score it on data that it has not seen, and open the report."""
    from unraster.configs.loader import flatten_overrides
    from unraster.inference.evaluation import evaluate, headline_scores
    from unraster.inference.report import write_report
    from unraster.runtime.distributed import cluster_job
    from unraster.runtime.distributed.watchdog import Watchdog
    from unraster.runtime.run.drawn_seed import resolve_seed
    from unraster.tasks.load import load_model
    from unraster.tasks.registries import APPLICATIONS
    from unraster.train import train

    numbered_folders = (Path("demo", f"{arguments.recipe}-{number}") for number in itertools.count(1))
    out = arguments.out or next(folder for folder in numbered_folders if not folder.exists())
    application = APPLICATIONS.get(arguments.recipe, "unraster demo")
    if existing := [out / name for name in application.demo_folders if (out / name).exists()]:
        raise InputError(f"{existing[0]} is there already, and the demo would write into it. Choose another --out.")
    require_new((out / name for name in REPORT_FILES), arguments.overwrite)
    settings, test_data = application.demo(out)
    overrides = flatten_overrides({**settings, "train.save_path": out})
    config = resolve_seed(load_config([arguments.recipe], overrides, arguments.override), cluster_job.current(), None)
    if config.run_folder.exists():
        raise InputError(f"{config.run_folder} already holds a run. Choose another --out.")
    with Watchdog() as watchdog:
        train(config, watchdog)

    model = load_model(config.run_folder)
    evaluation = evaluate(model, test_data, examples=True)
    write_report(evaluation, model, f"The {arguments.recipe} demo, on samples it never saw", out)
    print("\nOn samples that it never saw:")
    print_scores(headline_scores(evaluation.scores), evaluation.scored_on)
    print(f"\nPictures: {out / 'samples.png'}\nReport:   {out / 'report.html'}")
    # Without a desktop, a text browser would take over the terminal.
    has_desktop = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    if has_desktop and sys.stdout.isatty():
        webbrowser.open((out / "report.html").absolute().as_uri())
