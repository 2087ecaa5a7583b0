"""`unraster score` beside the values that SpaceNet's and Sat2Graph's own programs give, and its time on a city tile.

    python benchmarks/reference_scores.py APLS_DATA SAT2GRAPH_EXAMPLE

The first folder has the samples of github.com/CosmiQ/apls, with its pickled graphs as JSON; the second is
metrics/topo/example of github.com/songtaohe/Sat2Graph. The exit status is 1 if a value is off.
"""

import json
import sys
from pathlib import Path

from timing import unraster


def main(apls: Path, sat2graph: Path) -> int:
    vegas, tile = ("--snap", 4, "--spacing", 200, "--curve", 0.12), (sat2graph / "prop.p", sat2graph / "gt.p")
    cases = [
        ((apls / "test0_prop.geojson", apls / "test0_gt.geojson"), "apls", 0.6309, 0.002),
        ((apls / "vegas_img0_prop_utm.json", apls / "vegas_img0_gt_utm.json", *vegas), "apls", 0.7362, 0.002),
        ((apls / "vegas_img0_prop_utm.json", apls / "vegas_img0_gt_full_utm.json", *vegas), "apls", 0.7598, 0.002),
        (tile, "topo_precision", 0.8734, 0.01),
        (tile, "topo_recall", 0.8581, 0.01),
    ]
    off = False
    for words, name, reference, tolerance in cases:
        found = json.loads(unraster("score", *words, "--metrics", name, "--json").out)[name]
        print(f"| {words[1].name} | {name} | {reference} | {found:.4f} |")
        off |= abs(found - reference) > tolerance
    for metric in ("apls", "apls_sat2graph", "topo", "smd", "f1", "map"):
        print(f"| {metric} | {unraster('score', *tile, '--metrics', metric).seconds:.1f} s |")
    return int(off)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
