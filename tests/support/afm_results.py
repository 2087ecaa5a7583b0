"""Predicting on AFM stacks, and comparing the molecule with the atoms that were drawn."""

import json

import networkx
import numpy as np

from unraster.configs.afm.elements import SYMBOLS


def read_graphs(path):
    return [networkx.node_link_graph(json.loads(line), edges="edges") for line in path.read_text().splitlines()]


def predict_graphs(cli, model, path, *flags):
    out = path.with_suffix(".jsonl")
    cli("predict", model, path, "--out", out, "--overwrite", *flags)
    return read_graphs(out)


def assert_finds(graph, *chains, tolerance=0.25):
    rows = np.concatenate(chains)
    assert len(graph) == len(rows)
    places = np.array([node["pos"] for node in graph.nodes.values()])
    distances = np.linalg.norm(rows[:, None, :3] - places, axis=-1)
    nodes = distances.argmin(1)
    assert distances.min(1).max() < tolerance
    assert [graph.nodes[node]["label"] for node in nodes] == [SYMBOLS[int(number)] for number in rows[:, 4]]
    ends = np.cumsum([len(chain) for chain in chains])
    assert set(map(frozenset, graph.edges)) == {
        frozenset(nodes[n - 1 : n + 1]) for n in range(1, len(rows)) if n not in ends
    }
