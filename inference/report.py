"""An evaluation as files: scores.json, a sheet of pictures, and one self-contained page."""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from ..runtime.files import replacing
from ..tasks.base import Application, Example
from .evaluation import Evaluation, headline

_COLUMNS = 4
_PANEL, _TITLE, _GAP = 3.0, 0.3, 0.06  # inches


def write_report(evaluation: Evaluation, application: Application, title: str, folder: Path) -> None:
    scores = headline(evaluation.scores)
    caption = "    ".join(f"{name} {value:.3f}" for name, value in scores.items())
    sheets = {"The first samples": contact_sheet(evaluation.first, application, caption)}
    if evaluation.worst:
        sheets["The samples with the most faults"] = contact_sheet(evaluation.worst, application)
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        title=title,
        samples=evaluation.samples,
        scores=scores,
        legend=application.legend,
        sheets={heading: base64.b64encode(png).decode() for heading, png in sheets.items()},
    )
    files = {
        "scores.json": (json.dumps(evaluation.scores, indent=2) + "\n").encode(),
        "samples.png": sheets["The first samples"],
        "report.html": page.encode(errors="replace"),
    }
    for name, contents in files.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(contents)


def contact_sheet(examples: Sequence[Example], application: Application, caption: str = "") -> bytes:
    """A PNG of the examples, four to a row."""
    rows, top = -(-len(examples) // _COLUMNS), _TITLE * 1.5 if caption else 0
    width, height = _COLUMNS * (_PANEL + _GAP) + _GAP, rows * (_PANEL + _TITLE) + top + _GAP
    figure = Figure(figsize=(width, height), dpi=100)
    figure.text(0.5, 1 - _TITLE / height, caption, ha="center", size=11, weight="bold", parse_math=False)
    for number, example in enumerate(examples):
        row, column = divmod(number, _COLUMNS)
        left, bottom = _GAP + column * (_PANEL + _GAP), height - top - (row + 1) * (_PANEL + _TITLE)
        axes = figure.add_axes((left / width, bottom / height, _PANEL / width, _PANEL / height))
        application.draw(example.picture, axes)
        axes.set_title(example.title, size=9, pad=3, color="#b3261e" if example.faults else "black", parse_math=False)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
