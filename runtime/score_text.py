"""Scores as JSON, and what they were scored on as a sentence."""

import json
import math
from collections.abc import Mapping
from typing import Any


def describe_scoring(scored_on: Mapping[str, Any]) -> str:
    """What `Task.scored_on` gives, as a sentence."""
    count = scored_on["samples"]
    settings = [
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in scored_on.items()
        if name not in ("data", "samples")
    ]
    return "; ".join([f"Scored on {count} sample{'s' * (count != 1)} of {scored_on['data']}", *settings]) + "."


def scores_as_json(scores: Mapping[str, float], indent: int | None = None, **more: Any) -> str:
    """A score that the data gives no ground for is null, as JSON has no NaN."""
    return json.dumps(
        {name: value if math.isfinite(value) else None for name, value in scores.items()} | more, indent=indent
    )
