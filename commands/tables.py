"""Scores as they are printed."""


def score_table(scores: dict[str, float]) -> str:
    width = max(14, *map(len, scores)) + 2
    return "\n".join(
        f"{name:<{width}}{value:{'.4f' if not 0 < value < 0.001 else '.2e'}}" for name, value in scores.items()
    )
