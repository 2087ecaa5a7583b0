"""Formatting scores for logs and reports."""

import json
import math
from collections.abc import Mapping
from typing import Any


def describe_scoring(scored_on: Mapping[str, Any]) -> str:
    """Return the data and the settings that `Task.describe_scored_data` gives, as a sentence."""
    samples = "1 sample" if scored_on["samples"] == 1 else f"{scored_on['samples']} samples"
    settings = [
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in scored_on.items()
        if name not in ("data", "samples")
    ]
    return "; ".join([f"Scored on {samples} of {scored_on['data']}", *settings]) + "."


def finite_or_none(scores: Mapping[str, float]) -> dict[str, float | None]:
    """Return `scores` with None for each value that is not finite, as JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}


def scores_as_json(scores: Mapping[str, float], indent: int | None = None, **more: Any) -> str:
    """Return `scores` and the entries `more` as a JSON object. A score that is not finite becomes null."""
    return json.dumps(finite_or_none(scores) | more, indent=indent)
