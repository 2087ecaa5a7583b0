import io
import json

import ase.io
import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

from unraster.graphs.formats.molecules import Sdf, Xyz
from unraster.graphs.formats.node_link import to_json_line
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines
from unraster.graphs.writing import write_graphs

SOURCE = 'odd "name"\n$$$$\nÅ.h5'


def random_graph(nodes, seed=0):
    random = np.random.default_rng(seed)
    edges = np.array([(n - 1, n) for n in range(1, nodes) if random.random() < 0.8], np.int64).reshape(-1, 2)
    positions, labels = random.uniform(-200, 200, (nodes, 3)), random.choice(["H", "C", "N", "O", "Cl"], nodes)
    return Graph(
        positions, labels, edges, random.random(nodes), random.random(len(edges)), {"source": SOURCE, "index": 3}
    )


graphs = st.builds(random_graph, st.integers(0, 12), st.integers(0, 2**31))


@given(graphs)
def test_networkx_reads_the_json(graph):
    line = to_json_line(graph)
    read = networkx.node_link_graph(json.loads(line), edges="edges")
    assert (line.count("\n"), read.graph, read.is_directed()) == (1, graph.attributes, False)
    assert [list(edge) for edge in read.edges] == graph.edges.tolist()
    assert [node["label"] for node in read.nodes.values()] == graph.labels.tolist()
    assert [x for node in read.nodes.values() for x in node["pos"]] == pytest.approx(graph.positions.ravel(), abs=1e-4)
    assert [edge["score"] for edge in read.edges.values()] == pytest.approx(graph.edge_scores, abs=1e-4)


@given(graphs)
def test_ase_reads_the_xyz(graph):
    _, atoms = ase.io.read(io.StringIO(Xyz().encode(graph) * 2), ":", format="extxyz")
    assert (atoms.get_chemical_symbols(), atoms.info["index"]) == (graph.labels.tolist(), 3)
    assert atoms.positions == pytest.approx(graph.positions, abs=1e-4)


@given(st.one_of(graphs, st.just(random_graph(1200))))
def test_rdkit_reads_the_sdf_and_finds_no_hydrogens_or_bond_orders_to_add(graph):
    _, molecule = Chem.ForwardSDMolSupplier(io.BytesIO(Sdf().encode(graph).encode() * 2), removeHs=False)
    assert [atom.GetSymbol() for atom in Chem.AddHs(molecule).GetAtoms()] == graph.labels.tolist()
    assert [[bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()] for bond in molecule.GetBonds()] == graph.edges.tolist()
    assert all(bond.GetBondType() == Chem.BondType.UNSPECIFIED for bond in molecule.GetBonds())
    assert molecule.GetConformer().GetPositions().ravel() == pytest.approx(graph.positions.ravel(), abs=1e-4)


def test_a_curved_bond_is_written_straight_and_gains_no_atom(tmp_path):
    points = np.array([[0.0, 0, 0], [0.6, 0.5, 0], [1.2, 0, 0]])
    graph = Graph(points[::2], np.array(["C", "O"]), np.array([[0, 1]]), paths=Polylines(points, np.array([3])))
    assert write_graphs([graph], tmp_path / "a.sdf") == {"curved edges"}
    assert Chem.MolFromMolFile(str(tmp_path / "a.sdf")).GetNumAtoms() == 2
