"""Writing an evaluation as files: scores.json, a contact sheet, and one self-contained HTML page."""

import base64
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from unraster.array_types import Floats
from unraster.inference.evaluation import Evaluation, headline_scores
from unraster.metrics.differences import NO_LABEL
from unraster.runtime.files import write_bytes
from unraster.runtime.score_text import describe_scoring, scores_as_json
from unraster.tasks.application import Application, Example
from unraster.tasks.load import TrainedModel, find_run_folder

_MAX_CONFUSION_LABELS = 30
_MAX_SHEET_EXAMPLES = 12
_MAX_FRAME_PIXELS = 640  # along the longer side of an embedded image
_MAX_CURVE_POINTS = 200
# In SVG units, to which report.html fits its markers, fonts and axes.
_CARD_SIDE = 400
_CHART_WIDTH = 240
_CHART_HEIGHT = 110


def write_report(evaluation: Evaluation, model: TrainedModel, title: str, folder: Path) -> None:
    """Write scores.json and report.html into `folder`, and samples.png if the task has pictures."""
    application, examples = model.application, evaluation.examples
    scores = headline_scores(evaluation.scores)
    scoring = describe_scoring(evaluation.scored_on)
    files = {"scores.json": (scores_as_json(evaluation.scores, 2, scored_on=evaluation.scored_on) + "\n").encode()}
    sheets = {}
    if examples.first:
        caption = "    ".join(f"{name} {value:.3f}" for name, value in scores.items())
        files["samples.png"] = sheets["The first samples"] = application.draw_contact_sheet(
            examples.first, caption, scoring
        )
    cards = [card for example in examples.worst if (card := _make_card(example, application))]
    if examples.worst and not cards:
        sheets["The worst samples"] = application.draw_contact_sheet(examples.worst[:_MAX_SHEET_EXAMPLES])
    run_folder = find_run_folder(model.path)

    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        title=title,
        scoring=scoring,
        scores=scores,
        legend=application.legend,
        curves=list(_make_charts(run_folder / "metrics.jsonl")) if run_folder else [],
        confusion=_make_confusion_matrix(examples.label_pairs) if examples.label_pairs else None,
        cards=cards,
        sheets={heading: base64.b64encode(png).decode() for heading, png in sheets.items()},
    )
    files["report.html"] = page.encode(errors="replace")
    for name, contents in files.items():
        write_bytes(folder / name, contents)


def _make_card(example: Example, application: Application) -> dict[str, Any] | None:
    """Return a sample's interactive panel for the template, with its marks in SVG units."""
    panel = application.report_panel(example.picture)
    if panel is None:
        return None
    left, right, bottom, top = panel.extent
    frame_shape = panel.frames[0].shape[:2]
    height, width = np.array(frame_shape) * _CARD_SIDE / max(frame_shape)
    scale = np.array([width / (right - left), height / (bottom - top)])
    marks = [mark._replace(points=((mark.points - (left, top)) * scale).round(1).tolist()) for mark in panel.marks]
    frames = [_encode_frame(frame) for frame in panel.frames]
    return {"title": example.title, "width": round(width), "height": round(height), "frames": frames, "marks": marks}


def _encode_frame(frame: Floats) -> str:
    """Stretch an image's contrast, and return it as the data URL of a JPEG."""
    low, high = np.quantile(frame[::2, ::2], [0.001, 0.999])
    stretched = ((frame - low) / max(high - low, 1e-9)).clip(0, 1)
    image = Image.fromarray((255 * stretched).astype(np.uint8))
    image.thumbnail((_MAX_FRAME_PIXELS, _MAX_FRAME_PIXELS))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


def _make_confusion_matrix(label_pairs: Counter[tuple[str, str]]) -> dict[str, Any]:
    """Rows are true labels and columns predicted ones. All but the commonest labels share one row and one column."""
    frequencies: Counter[str] = Counter()
    for pair, count in label_pairs.items():
        frequencies.update(dict.fromkeys(set(pair) - {NO_LABEL}, count))
    names = sorted(name for name, _ in frequencies.most_common(_MAX_CONFUSION_LABELS))
    other_index = len(names)
    if len(frequencies) > len(names):
        names.append("(other)")
    names.append(NO_LABEL)
    indices = {name: index for index, name in enumerate(names)}
    matrix = np.zeros((len(names), len(names)), int)
    for (true, predicted), count in label_pairs.items():
        matrix[indices.get(true, other_index), indices.get(predicted, other_index)] += count
    return {"names": names, "rows": matrix.tolist()}


def _make_charts(metrics_file: Path) -> Iterator[dict[str, Any]]:
    """Yield a chart of the loss, and one of each validation score."""
    series = _read_series(metrics_file)
    for name in dict.fromkeys(["loss", *(key.removeprefix("val_") for key in series)]):
        keys = {"training": name, "validation": f"val_{name}"}
        if curves := {side: np.array(series[key]) for side, key in keys.items() if key in series}:
            yield _make_chart(name, curves)


def _read_series(metrics_file: Path) -> dict[str, list[tuple[int, float]]]:
    """Return the (step, value) pairs of the loss and of each validation score, but not of the loss's terms."""
    series = defaultdict(list)
    with suppress(OSError), metrics_file.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):  # the last line of a run that is still writing
                record = json.loads(line)
                for name, value in record.items():
                    if value is not None and name.startswith(("loss", "val_")) and "loss_" not in name:
                        series[name].append((record["step"], value))
    return series


def _make_chart(name: str, curves: dict[str, Floats]) -> dict[str, Any]:
    """Scale curves of (n, 2) steps and values to SVG units. A long one is averaged over runs of steps."""
    last_step = max(curve[-1, 0] for curve in curves.values())
    smoothed = {
        side: np.array([part.mean(0) for part in np.array_split(curve, min(len(curve), _MAX_CURVE_POINTS))])
        for side, curve in curves.items()
    }
    _, all_values = np.concatenate(list(smoothed.values())).T
    low, high = all_values.min(), all_values.max()
    is_logarithmic = name == "loss" and low > 0
    transform = np.log if is_logarithmic else np.asarray
    span = float(transform(high) - transform(low)) or 1.0
    lines = {}
    for side, curve in smoothed.items():
        steps, values = curve.T
        x = steps / last_step * _CHART_WIDTH
        y = _CHART_HEIGHT - _CHART_HEIGHT * (transform(values) - transform(low)) / span
        lines[side] = np.column_stack([x, y]).round(1).tolist()
    title = f"{name} (log scale)" if is_logarithmic else name
    return {"name": title, "low": low, "high": high, "steps": int(last_step), "lines": lines}
