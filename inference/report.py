"""An evaluation as files: scores.json, a sheet of pictures, and one self-contained page."""

import base64
from pathlib import Path

import jinja2

from ..runtime.files import replacing
from ..tasks.application import Application
from .evaluation import Evaluation, as_json, headline


def write_report(evaluation: Evaluation, application: Application, title: str, folder: Path) -> None:
    scores = headline(evaluation.scores)
    caption = "    ".join(f"{name} {value:.3f}" for name, value in scores.items())
    sheets = {"The first samples": application.contact_sheet(evaluation.first, caption)} if evaluation.first else {}
    if evaluation.worst:
        sheets["The samples with the most faults"] = application.contact_sheet(evaluation.worst)
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        title=title,
        samples=evaluation.samples,
        scores=scores,
        legend=application.legend,
        sheets={heading: base64.b64encode(png).decode() for heading, png in sheets.items()},
    )
    files = {
        "scores.json": (as_json(evaluation.scores, indent=2) + "\n").encode(),
        "report.html": page.encode(errors="replace"),
    }
    if evaluation.first:
        files["samples.png"] = sheets["The first samples"]
    for name, contents in files.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(contents)
