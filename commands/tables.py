"""Scores as they are printed."""

import sys
from collections.abc import Mapping
from typing import Any

from unraster.runtime.score_text import describe_scoring, scores_as_json


def print_scores(scores: Mapping[str, float], scored_on: Mapping[str, Any], *, as_json: bool = False) -> None:
    """With what they were scored on. Standard output holds only the object if it is JSON, so that goes to the error."""
    width = max(14, *map(len, scores)) + 2
    rows = (f"{name:<{width}}{value:{'.2e' if 0 < value < 0.001 else '.4f'}}" for name, value in scores.items())
    print(scores_as_json(scores) if as_json else "\n".join(rows))
    print(describe_scoring(scored_on), file=sys.stderr if as_json else sys.stdout)
