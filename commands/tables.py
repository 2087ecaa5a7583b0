"""Printing scores."""

import sys
from collections.abc import Mapping
from typing import Any

from unraster.runtime.score_text import describe_scoring, scores_as_json


def print_scores(scores: Mapping[str, float], scored_on: Mapping[str, Any], *, as_json: bool = False) -> None:
    """Print the scores as a table or as JSON, and then what was scored. With JSON, that goes to standard error."""
    if as_json:
        print(scores_as_json(scores))
    else:
        width = max(14, *map(len, scores)) + 2
        for name, value in scores.items():
            number = f"{value:.2e}" if 0 < value < 0.001 else f"{value:.4f}"
            print(f"{name:<{width}}{number}")
    print(describe_scoring(scored_on), file=sys.stderr if as_json else sys.stdout)
