"""A format that is added as one file works wherever graph files do."""

import json
import sys

import numpy as np
import pytest
from shapes import TEE, draw_image, save, streets, train_flags

import unraster
from unraster.graphs import formats
from unraster.graphs.formats import FORMATS, GraphKind, read_graph, read_graphs, source_name, writable_suffixes

TOY_FORMAT = """
import json

from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat
from unraster.graphs.read_errors import FormatError
from unraster.graphs.graph import Graph


@FORMATS.register(".toy")
class Toy(GraphFormat):
    holds_several = True
    header = "toy\\n"
    pixels_only = True
    cannot_hold = (features.NODE_RADII,)

    def read(self, path):
        header, *lines = path.read_text().splitlines(keepends=True)
        if header != self.header:
            raise FormatError("it does not begin with toy. Check that it is the right file")
        rows = map(json.loads, lines)
        return [Graph.from_edges(xy, edges).with_attributes(source=name, unit="pixel") for name, xy, edges in rows]

    def encode(self, graph):
        return json.dumps([graph.attributes.get("source", ""), graph.positions.tolist(), graph.edges.tolist()]) + "\\n"

    def max_bytes(self, path):
        return 1 << 20
"""


@pytest.fixture
def toy_format(tmp_path_factory, monkeypatch):
    """As if toy.py had been in the package of formats when the program started."""
    folder = tmp_path_factory.mktemp("formats")
    (folder / "toy.py").write_text(TOY_FORMAT)
    FORMATS.names()
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(folder)])
    monkeypatch.setattr(FORMATS, "_entries", dict(FORMATS._entries))
    monkeypatch.setattr(FORMATS, "_package", formats.__name__)
    yield
    sys.modules.pop(f"{formats.__name__}.toy", None)


@pytest.mark.parametrize(
    ("kind", "suffixes"),
    [
        (GraphKind.MOLECULES, ".json .jsonl .sdf .xyz"),
        (GraphKind.CURVES, ".csv .geojson .json .jsonl .p .swc .vtp"),
        (GraphKind.SCENES, ".json .jsonl"),
    ],
)
def test_each_kind_of_graph_is_offered_the_formats_that_suit_it(toy_format, kind, suffixes):
    assert set(writable_suffixes(kind)) == {*suffixes.split(), ".toy"}


def test_convert_and_score_take_the_new_format(toy_format, cli, tmp_path):
    for name in "ab":
        save(tmp_path / "graphs" / f"{name}.json", TEE.with_attributes(unit="pixel"))
    assert "cannot hold node radii" in cli("convert", tmp_path / "graphs", "--out", tmp_path / "all.toy").err
    assert [source_name(graph) for graph in read_graphs(tmp_path / "all.toy")] == ["a", "b"]
    assert json.loads(cli("score", tmp_path / "all.toy", tmp_path / "graphs", "--json").out)["apls"] == pytest.approx(1)
    assert source_name(TEE.with_attributes(source="town.toy")) == "town"


def test_a_graph_is_saved_in_the_new_format(toy_format, tmp_path):
    unraster.Graph.from_edges(TEE.positions, TEE.edges).save(tmp_path / "a.toy")
    assert np.array_equal(read_graph(tmp_path / "a.toy").positions, TEE.positions)


@pytest.mark.parametrize(("size", "message"), [(9, "does not begin with toy"), (2 << 20, "is over 1 MB")])
def test_a_bad_file_of_the_new_format_is_named(toy_format, cli, tmp_path, size, message):
    (tmp_path / "a.toy").write_text("x" * size)
    error = cli("convert", tmp_path / "a.toy", "--out", tmp_path / "a.json", status=2).err
    assert "a.toy" in error
    assert message in error


@pytest.mark.parametrize(
    ("line", "message"), [('["a", [[0, 0]], [[-1, 0]]]', "a node that it lacks"), ("[", "cannot be read")]
)
def test_a_reader_need_not_check_its_edges_or_catch_its_errors(toy_format, cli, tmp_path, line, message):
    (tmp_path / "a.toy").write_text(f"toy\n{line}\n")
    assert message in cli("convert", tmp_path / "a.toy", "--out", tmp_path / "a.json", status=2).err


def test_labels_are_read_and_predictions_written_in_the_new_format(toy_format, cli, tmp_path):
    for seed in range(3):
        town = streets(seed, 128)
        save(tmp_path / f"data/images/{seed}.png", draw_image(town, (128, 128)))
        save(tmp_path / f"data/graphs/{seed}.toy", town)
    cli("train", *train_flags("roads", tmp_path / "data", tmp_path, train__max_steps=1, log__images=0))
    (run,) = (tmp_path / "runs").iterdir()
    cli("predict", run, tmp_path / "data/images", "--out", tmp_path / "all.toy")
    header, *lines = (tmp_path / "all.toy").read_text().splitlines()
    assert (header, len(lines)) == ("toy", 3)
