import codecs
import json
import os
import pickle
from dataclasses import replace

import networkx
import numpy as np
import pytest
import shapely
from hypothesis import given
from scipy import ndimage
from shapes import (
    TEE,
    UTM,
    apls_score,
    convert_and_read,
    draw_mask,
    length,
    save,
    save_geotiff,
    save_nifti,
    seeds,
    streets,
    to_map_coordinates,
)
from vtkmodules.vtkIOLegacy import vtkPolyDataWriter
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader, vtkXMLPolyDataWriter

import unraster
from unraster.dataloading.centerlines.synthetic.vessels import random_vessel_tree
from unraster.graphs.formats import FORMATS, read_graph, read_graphs, source_name
from unraster.graphs.formats.node_link import from_document, to_document
from unraster.graphs.graph import Graph
from unraster.graphs.merge_duplicates import merge_shared_trunks
from unraster.graphs.topology import contract_chains, expand_bends

SWC = "1 1 0 0 0 2.5 -1\n2 3 3 4 0 1.5 1\n3 3 3 4 12 1 2\n4 2 -1 0 0 1 1\n"
WKT = 'ImageId,WKT_Pix\nimg1,"LINESTRING (0 0, 3 4, 3 10)"\nimg1,"LINESTRING (3 4, 9 4)"\n'
NODES = "id;pos_x;pos_y;pos_z;degree\n5;0;0;0;1\n7;-3.0;4;0;2\n2;-3;4;1;1\n"
EDGES = "id;node1id;node2id;length;avgRadiusAvg\n0;5;7;5.5;2\n1;7;2;1;3\n"


def segments(graph):
    flat = expand_bends(graph)
    return sorted(sorted(ends) for ends in flat.positions[flat.edges].round(6).tolist())


def lines(*coordinates, **more):
    features = [
        {"type": "Feature", "properties": None, "geometry": {"type": "LineString", "coordinates": line}}
        for line in coordinates
    ]
    return {"type": "FeatureCollection", "features": features, **more}


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".geojson", ".csv", ".vtp", ".p"])
@given(seed=seeds)
def test_a_road_map_keeps_every_node_and_edge_in_each_format(tmp_path_factory, suffix, seed):
    graph = streets(seed, 200).with_attributes(unit="pixel")
    back = read_graph(save(tmp_path_factory.getbasetemp() / f"map{suffix}", graph))
    assert segments(back) == segments(graph)
    assert sorted(contract_chains(back).degrees) == sorted(graph.degrees)
    same_counts = (len(back.positions), len(back.edges)) == (len(graph.positions), len(graph.edges))
    assert same_counts != any("bends become nodes" in feature for feature in FORMATS.get(suffix)().lost_features(graph))
    assert back.attributes["unit"] == "pixel"


@pytest.mark.parametrize("suffix", [".json", ".swc", ".vtp", ".geojson"])
def test_a_tree_keeps_its_radii_and_unit(cli, tmp_path, suffix):
    tree = contract_chains(random_vessel_tree(np.random.default_rng(0), 64)).with_attributes(unit="mm")
    back = convert_and_read(cli, save(tmp_path / "in.json", tree), tmp_path / f"out{suffix}")
    assert (segments(back), back.attributes["unit"]) == (segments(tree), "mm")
    assert np.sort(expand_bends(back).radii) == pytest.approx(np.sort(expand_bends(tree).radii), rel=1e-5)


def test_swc_comes_back_line_for_line(cli, tmp_path):
    (tmp_path / "a.swc").write_text(SWC)
    assert convert_and_read(cli, tmp_path / "a.swc", tmp_path / "a.json").lengths.tolist() == [5, 12, 1]
    cli("convert", tmp_path / "a.json", "--out", tmp_path / "b.swc")
    assert np.array_equal(np.loadtxt(tmp_path / "b.swc"), np.loadtxt(tmp_path / "a.swc"))


@pytest.mark.parametrize("suffix", [".json", ".geojson", ".vtp"])
def test_lone_nodes_twin_nodes_and_parallel_edges_are_kept(tmp_path, suffix):
    graph = Graph.from_edges([[0, 0], [5, 0], [5, 0], [9, 9], [7, 1]], [[0, 1], [0, 1], [2, 3]])
    back = read_graph(save(tmp_path / f"a{suffix}", graph))
    assert (back.positions.tolist(), back.edges.tolist()) == (graph.positions.tolist(), graph.edges.tolist())
    assert to_document(back)["multigraph"]


RICH = Graph(
    np.array([[0.0, 0], [5, 0], [5, 4], [9, 9]]),
    np.array(["gate", "", "C", "7"]),
    np.array([[1, 0], [1, 2]]),
    node_scores=np.array([0.5, 1, 0.25, 1]),
    edge_scores=np.array([0.75, 0.5]),
    radii=np.array([1.0, 2, 3, 4]),
    edge_labels=np.array(["track", "road"]),
    directed=True,
    attributes={"unit": "pixel"},
)
KEPT = {
    "the edges' directions": lambda graph: graph.directed,
    "node labels": lambda graph: sorted(graph.labels),
    "node scores": lambda graph: graph.node_scores is not None and sorted(graph.node_scores),
    "node radii": lambda graph: graph.radii is not None and sorted(graph.radii),
    "edge labels": lambda graph: graph.edge_labels is not None and sorted(graph.edge_labels),
    "edge scores": lambda graph: graph.edge_scores is not None and sorted(graph.edge_scores),
}


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".geojson", ".csv", ".vtp", ".p", ".swc"])
def test_a_writer_keeps_everything_or_says_what_it_loses(cli, tmp_path, suffix):
    message = cli("convert", save(tmp_path / "in.json", RICH), "--out", tmp_path / f"out{suffix}").err
    back = read_graph(tmp_path / f"out{suffix}")
    assert (len(back.positions), segments(back)) == (4, segments(RICH))
    assert {name for name in KEPT if name in message} == {
        name for name, value in KEPT.items() if value(back) != value(RICH)
    }


def test_a_molecule_loses_its_bonds_in_xyz_and_is_told_so(cli, tmp_path):
    water = unraster.Graph(
        np.eye(3), np.array(["O", "H", "H"]), np.array([[0, 1], [0, 2]]), attributes={"unit": "angstrom"}
    )
    message = cli("convert", save(tmp_path / "a.json", water), "--out", tmp_path / "a.xyz").err
    assert ("cannot hold edges" in message, "2 edges" in message) == (True, False)
    with pytest.warns(UserWarning, match="cannot hold edges"):
        water.save(tmp_path / "b.xyz")


@pytest.mark.parametrize("suffix", [".csv", ".p"])
def test_nodes_at_one_place_are_not_merged_in_silence(cli, tmp_path, suffix):
    twins = Graph.from_edges([[0, 0], [5, 0], [5, 0], [9, 9]], [[0, 1], [2, 3]]).with_attributes(unit="pixel")
    assert "are merged" in cli("convert", save(tmp_path / "a.json", twins), "--out", tmp_path / f"a{suffix}").err


def test_what_is_not_read_is_named(cli, tmp_path):
    document = {"nodes": [{"id": 0, "pos": [0, 0], "name": "a"}], "edges": [{"source": 0, "target": 0, "weight": 2}]}
    message = cli("convert", save(tmp_path / "a.json", document), "--out", tmp_path / "b.json").err
    assert "Not read, and so not written: the edge key 'weight', the node key 'name'." in message
    document = lines([[0, 0], [9, 9]], [[0, 0, 1], [5, 0, 2]])
    document["features"].append(
        {"type": "Feature", "properties": {}, "geometry": {"type": "Point", "coordinates": [7, 1]}}
    )
    message = cli("convert", save(tmp_path / "c.geojson", document), "--out", tmp_path / "c.json").err
    assert "a z that only some points have, points beside its lines" in message
    assert "Not read" not in cli("convert", save(tmp_path / "d.json", streets(0)), "--out", tmp_path / "e.json").err


def test_nulls_and_float_ids_are_read_as_what_they_stand_for(tmp_path):
    nodes = [{"id": 0, "pos": [0, 0], "label": None, "score": None}, {"id": 1, "pos": [3, 4], "score": 0.5}]
    document = {"nodes": nodes, "edges": [{"source": 0.0, "target": 1.0, "label": None}]}
    graph = read_graph(save(tmp_path / "a.json", document))
    assert (graph.labels.tolist(), graph.edges.tolist(), graph.edge_labels) == (["", ""], [[0, 1]], None)
    assert [node.get("score") for node in to_document(graph)["nodes"]] == [None, 0.5]


def test_short_lines_in_pixels_are_not_taken_for_degrees(cli, tmp_path):
    path = save(tmp_path / "a.geojson", lines([[0.4 * step, 10] for step in range(201)]))
    assert convert_and_read(cli, path, tmp_path / "a.json").lengths == pytest.approx([80])


@pytest.mark.parametrize("column", ["ImageId", "image_id", "filename", "Tile"])
def test_the_images_of_a_table_stay_apart(tmp_path, column):
    rows = [f'town.{side},"LINESTRING (0 0, 3 4)"' for side in ("east", "west")]
    (tmp_path / "a.csv").write_text("\n".join([f"{column},WKT_Pix", *rows]))
    assert [source_name(graph) for graph in read_graphs(tmp_path / "a.csv")] == ["town.east", "town.west"]


@pytest.mark.parametrize(("name", "text"), [("a.swc", SWC), ("nodes.csv", NODES)])
def test_decimal_commas_do_not_split_numbers(tmp_path, name, text):
    documents = []
    for point in ".,":
        (tmp_path / "edges.csv").write_text(EDGES.replace(".", point))
        (tmp_path / name).write_text(text.replace(".", point))
        documents.append(to_document(read_graph(tmp_path / name)))
    assert documents[0] == documents[1]


def test_a_graph_that_has_been_through_networkx_is_the_same():
    graph = streets(0)
    document = networkx.node_link_data(networkx.node_link_graph(to_document(graph), edges="edges"), edges="links")
    assert segments(from_document(json.loads(json.dumps(document)))) == segments(graph)


def test_lines_are_joined_where_they_share_a_point_and_not_where_they_only_cross(tmp_path):
    document = lines([[0, 0], [5, 0], [5, 0], [10, 0]], [[5, 0], [5, 8]], [[2, -3], [2, 3]])
    graph = read_graph(save(tmp_path / "a.geojson", document))
    assert (sorted(graph.degrees), "crs" in graph.attributes) == ([1, 1, 1, 1, 1, 3], False)


def test_longitudes_and_latitudes_get_lengths_in_metres_and_can_be_reprojected(cli, tmp_path):
    path = save(tmp_path / "a.geojson", lines([[-117, 36, 0], [-117, 36.001, 0]]))
    assert convert_and_read(cli, path, tmp_path / "a.json").lengths == pytest.approx([110.9], abs=0.1)
    projected = convert_and_read(cli, path, tmp_path / "b.geojson", "--crs", UTM)
    assert projected.positions[:, 0] == pytest.approx([500_000] * 2)
    assert shapely.from_geojson((tmp_path / "b.geojson").read_text()).length == pytest.approx(110.9, abs=0.1)


def test_an_image_takes_a_graph_from_pixels_to_the_map_and_back(cli, tmp_path):
    image = save_geotiff(tmp_path / "a.tif", np.zeros((70, 100), np.uint8), 0.3)
    placed = convert_and_read(cli, save(tmp_path / "a.csv", TEE), tmp_path / "a.geojson", "--image", image)
    assert segments(placed) == segments(to_map_coordinates(TEE, 0.3))
    elsewhere = save_geotiff(tmp_path / "b.tif", np.zeros((9, 9), np.uint8), corner=(4e5, 4e6))
    assert (
        "off the image"
        in cli("convert", tmp_path / "a.geojson", "--image", elsewhere, "--out", tmp_path / "b.p", status=2).err
    )
    assert "--image" in cli("convert", tmp_path / "a.geojson", "--out", tmp_path / "b.p", status=2).err
    assert segments(convert_and_read(cli, tmp_path / "a.geojson", tmp_path / "b.p", "--image", image)) == segments(TEE)


@pytest.mark.parametrize("protocol", range(6))
def test_a_sat2graph_pickle_is_rows_and_columns_also_as_numpy_numbers(tmp_path, protocol):
    one, other = (np.float64(1.5), np.int32(20)), (3, 40)
    (tmp_path / "a.p").write_bytes(pickle.dumps({one: [other], other: [one]}, protocol))
    assert segments(read_graph(tmp_path / "a.p")) == [[[20, 1.5], [40, 3]]]


def test_no_code_in_a_pickle_is_run(cli, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.p").write_bytes(pickle.dumps({(0, 0): [MakesFolder()]}))
    assert "mkdir" in cli("convert", tmp_path / "a.p", "--out", tmp_path / "a.json", status=2).err
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("writer", "name"), [(vtkXMLPolyDataWriter, "b.vtp"), (vtkPolyDataWriter, "b.vtk")])
def test_vtk_reads_ours_and_we_read_its_compressed_and_legacy_files(tmp_path, writer, name):
    tree = contract_chains(random_vessel_tree(np.random.default_rng(0), 64))
    reader, writer = vtkXMLPolyDataReader(), writer()
    reader.SetFileName(str(save(tmp_path / "a.vtp", tree)))
    writer.SetInputConnection(reader.GetOutputPort())
    writer.SetFileName(str(tmp_path / name))
    writer.Write()
    back = read_graph(tmp_path / name)
    assert (len(back.edges), length(back)) == (len(tree.edges), pytest.approx(length(tree), rel=1e-4))
    assert back.radii == pytest.approx(tree.radii, rel=1e-4)


def test_centre_lines_that_share_a_trunk_are_welded_into_a_tree():
    trunk, arm = np.linspace([0, 0, 0], [0, 30, 0], 61), np.linspace([0.5, 30.5, 0], [20, 50, 0], 40)
    points = np.concatenate([trunk, arm, trunk + 0.05, arm * (-1, 1, 1)])
    edges = [[n, n + 1] for n in range(len(points) - 1) if n != 100]
    tree = merge_shared_trunks(Graph.from_edges(points, edges, radii=np.full(len(points), 3.0)))
    assert (sorted(tree.degrees), length(tree)) == ([1, 1, 1, 3], pytest.approx(86.6, abs=1))


@pytest.mark.parametrize("name", ["v_nodes.csv", "v_edges.csv"])
def test_voreen_is_read_from_either_of_its_tables(tmp_path, name):
    (tmp_path / "v_nodes.csv").write_text(NODES)
    (tmp_path / "v_edges.csv").write_text(EDGES)
    graph = read_graph(tmp_path / name)
    assert (graph.edges.tolist(), graph.lengths.tolist(), graph.edge_radii.tolist()) == (
        [[0, 1], [1, 2]],
        [5.5, 1],
        [2, 3],
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda text: codecs.BOM_UTF8.decode() + text.replace("\n", "\r\n"),
        lambda text: "Roads of 2026\n\n" + text.replace("\n", "\n\n"),
        lambda text: text.replace("Id,", "Id;").replace("img1,", "img1;").lower(),
        lambda text: text.replace(" ", "\t") if text == SWC else text.replace("Id,", "Id\t").replace("img1,", "img1\t"),
    ],
)
@pytest.mark.parametrize(("name", "text"), [("a.csv", WKT), ("a.swc", SWC)])
def test_a_table_is_read_as_people_save_it(tmp_path, name, text, change):
    (tmp_path / name).write_text(text)
    clean = segments(read_graph(tmp_path / name))
    (tmp_path / name).write_bytes(change(text).encode())
    assert segments(read_graph(tmp_path / name)) == clean


def test_an_image_name_stays_text_in_a_spreadsheet(tmp_path):
    path = save(tmp_path / "a.csv", TEE.with_attributes(source="=SUM(A1).png"))
    assert path.read_text().splitlines()[1].startswith("'=SUM(A1),")
    assert read_graph(path).attributes["source"] == "=SUM(A1)"


def test_a_file_or_folder_of_several_graphs_gives_a_file_each(cli, tmp_path):
    (tmp_path / "a.csv").write_text(WKT + "img2,LINESTRING EMPTY\n")
    cli("convert", tmp_path / "a.csv", "--out", tmp_path / "split/{name}.json")
    cli("convert", tmp_path / "split", "--out", tmp_path / "all.jsonl")
    sizes = [(graph.attributes["source"], len(graph.edges)) for graph in read_graphs(tmp_path / "all.jsonl")]
    assert sizes == [("img1", 3), ("img2", 0)]
    assert sorted(path.name for path in (tmp_path / "split").iterdir()) == ["img1.json", "img2.json"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.swc", SWC + "5 3 1 2\n", "line 5"),
        ("a.swc", SWC + "5 3 1 2 3 1 99\n", "node 99"),
        ("a.swc", SWC.replace("3 4 12", "3 4 nan"), "not a finite number"),
        ("a.csv", WKT + 'img1,"LINESTRING (1 2"\n', "line 4"),
        ("a.csv", "x,y\n1,2\n", "no header"),
        ("a.csv", WKT.replace("ImageId", "scene"), "Call that column ImageId"),
        ("nodes.csv", NODES, "edges.csv"),
        ("a.json", '{"nodes": [}', "line 1, column 12"),
        ("a.json", '{"nodes": [[1, 2]], "edges": []}', '"pos"'),
        ("a.json", '{"nodes": [{"id": 0, "pos": [1, 2]}], "edges": [{"source": 0, "target": 4}]}', "node '4'"),
        ("a.geojson", json.dumps(lines([[0, 0], [1, 1]], crs={"properties": {"name": "EPSG:1"}})), "unknown"),
        ("a.geojson", json.dumps(lines([[36, -117], [36.001, -117]])), "swapped"),
        ("a.geojson", '{"type": "Polygon", "coordinates": []}', "polygons"),
        ("a.json", '{"graph": {"unit": ["m"]}, "nodes": [], "edges": []}', "its unit is"),
        ("a.json", '{"graph": {"a": 1e999}, "nodes": [], "edges": []}', "not a finite number"),
        ("a.vtp", "<VTKFile", "whole"),
        ("a.swc", "<html>", "no line"),
        ("a.json", '{"type": "Topology"}', "not GeoJSON"),
        ("a.geojson", json.dumps(lines([[0, 0], [9, 9]])).replace("null", '"road"'), "not GeoJSON"),
        ("a.p", "nonsense", "a.p"),
        ("a.shp", "", ".geojson"),
    ],
)
def test_a_bad_file_is_named_with_what_is_wrong(cli, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    error = cli("convert", tmp_path / name, "--out", tmp_path / "out.json", status=2).err
    assert name in error
    assert message in error
    assert not (tmp_path / "out.json").exists()


def test_what_a_format_cannot_hold_is_refused_and_no_input_is_overwritten(cli, tmp_path):
    path = save(tmp_path / "a.json", replace(TEE, edges=np.array([[0, 1], [1, 3], [3, 0]])))
    assert "1 loop" in cli("convert", path, "--out", tmp_path / "a.swc", status=2).err
    assert "molecules" in cli("convert", path, "--out", tmp_path / "a.xyz", status=2).err
    assert "overwrite" in cli("convert", path, "--out", path, "--overwrite", status=2).err
    assert apls_score(read_graph(path), TEE) < 1
    assert [file.name for file in tmp_path.iterdir()] == ["a.json"]


def test_an_image_places_only_its_own_graph_of_a_table(cli, tmp_path):
    (tmp_path / "a.csv").write_text(WKT.replace("img1", "AOI_2_img1") + 'AOI_3_img1,"LINESTRING (1 1, 2 2)"\n')
    image = save_geotiff(tmp_path / "SN3_AOI_2_RGB_img1.tif", np.zeros((20, 20), np.uint8))
    assert len(convert_and_read(cli, tmp_path / "a.csv", tmp_path / "a.json", "--image", image).edges) == 3
    other = image.rename(tmp_path / "AOI_4_img1.tif")
    assert (
        "none is named as"
        in cli("convert", tmp_path / "a.csv", "--out", tmp_path / "b.json", "--image", other, status=2).err
    )
    assert (
        "for masks"
        in cli("convert", tmp_path / "a.json", "--out", tmp_path / "b.json", "--shortest-spur", 9, status=2).err
    )


def test_a_mask_with_no_place_of_its_own_takes_its_images(cli, tmp_path):
    (bar := np.zeros((50, 16, 16), np.uint8))[5:45, 6:9, 6:9] = 1
    affine = np.diag([0.7, 0.7, 2, 1])
    image, mask = save_nifti(tmp_path / "image.nii", bar, affine), save(tmp_path / "mask.nii", bar)
    ends = convert_and_read(cli, mask, tmp_path / "a.json", "--image", image).positions
    assert ends.mean(0) == pytest.approx([4.9, 4.9, 49], abs=1)


@pytest.mark.parametrize("stroke", [(0, 0, 0), (255, 0, 0), "soft"])
def test_strokes_on_white_or_on_transparent_white_give_the_masks_graph(cli, tmp_path, stroke):
    mask, more = draw_mask(TEE, (70, 100)), ()
    if stroke == "soft":
        values, more = (255 - ndimage.gaussian_filter(255.0 * mask, 2)).round().astype(np.uint8), ("--mask-class", 0)
    else:
        values = np.where(mask[..., None], (*stroke, 255), (255, 255, 255, 0)).astype(np.uint8)
    graph = convert_and_read(cli, save(tmp_path / "a.png", values), tmp_path / "a.json", *more)
    assert (len(graph.edges), apls_score(graph, TEE) > 0.9) == (3, True)


@pytest.mark.parametrize("ground", [0, 255])
def test_a_partly_labelled_tile_with_no_road_has_none(cli, tmp_path, ground):
    values = np.full((200, 200, 4), (ground, ground, ground, 0), np.uint8)
    values[:, :60] = 0, 0, 0, 255
    assert len(convert_and_read(cli, save(tmp_path / "a.png", values), tmp_path / "a.json").edges) == 0


def test_vtk_lines_that_share_no_point_meet_where_their_ends_coincide(tmp_path):
    apart = Graph.from_edges(TEE.positions[TEE.edges].reshape(-1, 2), np.arange(6).reshape(3, 2))
    ours = save(tmp_path / "a.vtp", apart)
    assert sorted(read_graph(ours).degrees) == [1] * 6
    ours.write_text(ours.read_text().replace('Name="unraster"', 'Name="other"'))
    assert sorted(read_graph(ours).degrees) == [1, 1, 1, 3]
