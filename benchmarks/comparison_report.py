"""compare.py's results as Markdown tables, and as a plot."""

from pathlib import Path

from accuracy import GOAL, METHODS, seconds_to_goal
from matplotlib.figure import Figure

PAGE = """\
# Comparison with the baselines

## Time to an accurate graph

{goal}

Each run, scored on the test stacks:

{runs}

The one-minute trials that chose each baseline's settings, by validation loss:

{trials}

## Prediction

{prediction}

## The trainer's own cost

{overhead}

## Two ranks

{scaling}

## Start-up

{start_up}

## Larger training files

{file_size}
"""


def table(heading: str, rows) -> str:
    names = heading.split(" | ")
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (names, ["---"] * len(names), *rows))


def tables(methods: dict, speeds: dict) -> str:
    return PAGE.format(**_accuracy(methods), **_speeds(speeds))


def _accuracy(methods: dict) -> dict[str, str]:
    ours, goal, runs, trials = seconds_to_goal(methods["default"]), [], [], []
    for name, result in reversed(methods.items()):
        label, points = METHODS[name].label, [point for run in result["runs"] for point in run["curve"]]
        seconds = seconds_to_goal(result)
        bound, seconds = ("", seconds) if seconds else ("over ", max(point["seconds"] for point in points))
        ratio = f"{bound}{seconds / ours:.0f}x" if ours else ""
        goal.append([label, f"{bound}{seconds:.0f} s", ratio, f"{max(point['val_edge_f1'] for point in points):.3f}"])
        for run in result["runs"]:
            last, scores = run["curve"][-1], [f"{run['test'][key]:.3f}" for key in ("node_f1", "edge_f1", "exact")]
            runs.append(
                [label, f"{last['seconds']:.0f} s", last["step"], *scores, f"{run['test']['position_error']:.3f} Å"]
            )
        for trial in result["trials"]:
            chosen = "chosen" if trial["settings"] == result["chosen"] else ""
            trials.append([label, f"`{trial['settings']}`", f"{trial['curve'][-1]['val_loss']:.2f}", chosen])
    return {
        "goal": table(f"method | training to edge_f1 {GOAL} | against unraster | best edge_f1", goal),
        "runs": table("method | training | steps | node_f1 | edge_f1 | exact | position_error", runs),
        "trials": table("method | settings | loss | ", trials),
    }


def _speeds(speeds: dict) -> dict[str, str]:
    prediction, overhead, scaling = [], [], []
    for side in (64, 128):
        ours, published = (speeds[f"prediction, {side}"][name] for name in ("ours", "published"))
        prediction.append([f"{side} x {side} x 10", f"{ours:.0f}", f"{published:.1f}", f"{ours / published:.0f}x"])
    for ranks in (1, 2):
        bare, whole, validation = (speeds[f"overhead, {ranks}"][name] for name in ("bare", "whole", "validation"))
        shares = [f"{each / bare:+.1%}" for each in (whole - bare, whole - bare - validation)]
        overhead.append(
            [f"{ranks} of {2 // ranks} thread(s)", f"{1000 * bare:.1f} ms", f"{1000 * whole:.1f} ms", *shares]
        )
    for batch in (16, 64):
        one, *two = (speeds["scaling"][key] for key in (f"1, {batch}", f"2, {2 * batch}", f"2, {batch}"))
        scaling.append([batch, f"{one:.0f}", *(f"{rate:.0f} ({rate / one:.2f}x)" for rate in two)])
    names = {
        "help": "`unraster --help`",
        "config error": "a config error",
        "one stack": "`unraster predict`, one stack",
    }
    names["import torch"] = '`python -c "import torch"`'
    files = {"1x": "the training file", "10x": "ten times as large", "capped": "larger than a memory cap of 2048 MB"}
    sizes = [
        [files[name], f"{each['file_mb']:.0f} MB", f"{1000 * each['step']:.1f} ms", f"{each['peak_mb']:.0f} MB"]
        for name, each in speeds["file size"].items()
    ]
    return {
        "prediction": table("stack | unraster, stacks a second | published Relationformer | ratio", prediction),
        "overhead": table("ranks | a bare loop's step | the trainer's | difference | without validation", overhead),
        "scaling": table("batch | one rank, samples a second | two, with that batch each | two, sharing it", scaling),
        "start_up": table(
            "command | time", ([names[name], f"{each:.2f} s"] for name, each in speeds["start-up"].items())
        ),
        "file_size": table("file | size | step | peak memory", sizes),
    }


def plot(methods: dict, path: Path) -> None:
    """For each method, the best score that any of its runs had reached by each time."""
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, result in reversed(methods.items()):
        points = sorted((point["seconds"], point["val_edge_f1"]) for run in result["runs"] for point in run["curve"])
        best = [max(score for _, score in points[: number + 1]) for number in range(len(points))]
        axes.plot([seconds for seconds, _ in points], best, ".-", markersize=4, label=METHODS[name].label)
    axes.axhline(GOAL, color="grey", linestyle=":", linewidth=1)
    axes.set(xscale="log", xlabel="training time on one core, in seconds", ylabel="edge F1", ylim=(-0.02, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=120)
