"""An evaluation as files: scores.json, a sheet of pictures, and one self-contained page."""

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
from unraster.inference.evaluation import Evaluation, headline
from unraster.metrics.differences import NOTHING
from unraster.runtime.files import write_bytes
from unraster.runtime.score_text import describe_scoring, scores_as_json
from unraster.tasks.application import Application, Example
from unraster.tasks.load import TrainedModel

_MOST_LABELS, _CURVE_POINTS, _LARGEST_FRAME, _PLAIN_PICTURES = 30, 200, 640, 12


def write_report(evaluation: Evaluation, model: TrainedModel, title: str, folder: Path) -> None:
    scores, application = headline(evaluation.scores), model.application
    scoring = describe_scoring(evaluation.scored_on)
    files = {"scores.json": (scores_as_json(evaluation.scores, 2, scored_on=evaluation.scored_on) + "\n").encode()}
    if evaluation.first:
        caption = "    ".join(f"{name} {value:.3f}" for name, value in scores.items())
        files["samples.png"] = application.contact_sheet(evaluation.first, caption, scoring)
    cards = [card for example in evaluation.worst if (card := _card(example, application))]
    sheets = {"The first samples": files["samples.png"]} if evaluation.first else {}
    if evaluation.worst and not cards:
        sheets["The worst samples"] = application.contact_sheet(evaluation.worst[:_PLAIN_PICTURES])
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        title=title,
        scoring=scoring,
        scores=scores,
        legend=application.legend,
        curves=list(_curves(model.path.parent.parent / "metrics.jsonl"))
        if model.path.parent.name == "checkpoints"
        else [],
        confusion=_confusion(evaluation.labels),
        cards=cards,
        sheets={heading: base64.b64encode(png).decode() for heading, png in sheets.items()},
    )
    for name, contents in (files | {"report.html": page.encode(errors="replace")}).items():
        write_bytes(folder / name, contents)


def _card(example: Example, application: Application) -> dict[str, Any] | None:
    if (sheet := application.report_panel(example.picture)) is None:
        return None
    left, right, bottom, top = sheet.extent
    height, width = np.array(sheet.frames[0].shape[:2]) * 400 / max(sheet.frames[0].shape[:2])
    scale = np.array([width / (right - left), height / (bottom - top)])
    marks = [mark._replace(points=((mark.points - (left, top)) * scale).round(1).tolist()) for mark in sheet.marks]
    frames = [_encoded(frame) for frame in sheet.frames]
    return {"title": example.title, "width": round(width), "height": round(height), "frames": frames, "marks": marks}


def _encoded(frame: Floats) -> str:
    low, high = np.quantile(frame[::2, ::2], [0.001, 0.999])
    image, file = (
        Image.fromarray((255 * ((frame - low) / max(high - low, 1e-9)).clip(0, 1)).astype(np.uint8)),
        io.BytesIO(),
    )
    image.thumbnail((_LARGEST_FRAME, _LARGEST_FRAME))
    image.save(file, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _confusion(pairs: Counter[tuple[str, str]]) -> dict[str, Any] | None:
    """Rows are the true labels. Beyond the commonest, labels share a row and a column."""
    uses = Counter[str]()
    for pair, count in pairs.items():
        uses.update(dict.fromkeys(set(pair) - {NOTHING}, count))
    shown = sorted(name for name, _ in uses.most_common(_MOST_LABELS))
    names = [*shown, *["(other)"] * (len(uses) > len(shown)), NOTHING]
    places, counts = {name: place for place, name in enumerate(names)}, np.zeros((len(names), len(names)), int)
    for pair, count in pairs.items():
        counts[*(places.get(name, len(shown)) for name in pair)] += count
    return {"names": names, "rows": counts.tolist()} if pairs else None


def _curves(log: Path) -> Iterator[dict[str, Any]]:
    """A chart for the loss, and one for each score of validation."""
    series: dict[str, list[tuple[int, float]]] = defaultdict(list)
    with suppress(OSError), log.open("rb") as lines:
        for text in lines:
            with suppress(ValueError):  # the last line of a run that still writes
                line = json.loads(text)
                for name, value in line.items():
                    if value is not None and name.startswith(("loss", "val_")) and "loss_" not in name:
                        series[name].append((line["step"], value))
    for name in dict.fromkeys(["loss", *(name.removeprefix("val_") for name in series)]):
        found = {
            kind: np.array(series[key])
            for kind, key in (("training", name), ("validation", f"val_{name}"))
            if series[key]
        }
        if not found:
            continue
        means = {
            kind: np.array([part.mean(0) for part in np.array_split(each, min(len(each), _CURVE_POINTS))])
            for kind, each in found.items()
        }
        values, steps = (
            np.concatenate([each[:, 1] for each in means.values()]),
            max(each[-1, 0] for each in found.values()),
        )
        low, high = values.min(), values.max()
        bend = np.log if name == "loss" and low > 0 else np.asarray
        span = float(bend(high) - bend(low)) or 1.0
        lines_of = {
            kind: np.c_[each[:, 0] / steps * 240, 110 - 110 * (bend(each[:, 1]) - bend(low)) / span].round(1).tolist()
            for kind, each in means.items()
        }
        yield {
            "name": name + " (log scale)" * (bend is np.log),
            "low": low,
            "high": high,
            "steps": int(steps),
            "lines": lines_of,
        }
