import json

import matplotlib.figure
import numpy as np
import onnxruntime
import pytest
from afm_results import assert_finds
from PIL import Image
from running import ROOT, run_folder
from small_tasks import flags
from synthetic import render

import unraster
from unraster.models.afm.test_time_augmentation import discount_disagreement, merge_views


@pytest.fixture(scope="module")
def model(trained):
    return unraster.load(trained, device="cpu", overrides={"train.precision": "fp32"})


def test_an_array_and_a_file_give_a_graph_that_other_libraries_take(model, stacks, molecules, tmp_path):
    graph = model.predict(render(molecules[3]), pixel_size=0.25)
    assert_finds(graph.to_networkx(), molecules[3])
    np.testing.assert_allclose(model.predict(stacks, index=3).positions, graph.positions, atol=2e-3)
    atoms, molecule = graph.to_ase(), graph.to_rdkit()
    assert atoms.get_chemical_symbols() == [atom.GetSymbol() for atom in molecule.GetAtoms()] == graph.labels.tolist()
    np.testing.assert_allclose(molecule.GetConformer().GetPositions(), atoms.positions, atol=1e-4)
    assert [atom.GetDoubleProp("score") for atom in molecule.GetAtoms()] == pytest.approx(
        atoms.arrays["score"], abs=1e-3
    )
    assert molecule.GetNumBonds() == len(molecules[3]) - 1
    for suffix in ("json", "png"):
        graph.save(tmp_path / f"a.{suffix}")
    assert Image.open(tmp_path / "a.png").size == (640, 640)
    for plotted, images in ((graph, 1), (unraster.Graph.from_edges(graph.positions, graph.edges), 0)):
        axes = plotted.plot(matplotlib.figure.Figure().subplots())
        assert (len(axes.images), len(axes.collections[0].get_paths())) == (images, len(graph.edges))


def test_a_picture_of_a_subgraph_shows_only_that(model, molecules):
    graph = model.predict(render(molecules[3]), pixel_size=0.25)
    axes = graph.subgraph(np.arange(len(graph.labels)) > 0).plot(matplotlib.figure.Figure().subplots())
    assert len(axes.collections[0].get_paths()) < len(graph.edges)


def test_mistakes_name_the_argument(model, stacks, molecules):
    with pytest.raises(unraster.InputError, match="Give pixel_size="):
        model.predict(render(molecules[0]))
    with pytest.raises(unraster.InputError, match="index=, or use predict_all"):
        model.predict(stacks)
    assert [len(graph.labels) for graph in model.predict_all(stacks)] == list(map(len, molecules))


@pytest.mark.parametrize("recipe", ["roads", "scenes"])
def test_the_other_graph_tasks_take_arrays_too(recipe):
    folder = ROOT / "tests/stored" / f"format-2-{recipe}"
    model, image = unraster.load(folder / "last.pt", device="cpu"), min((folder / "data/images").iterdir())
    of_file, of_array = model.predict(image), model.predict(np.asarray(Image.open(image)))
    with pytest.raises(unraster.InputError, match="index= takes 0 to 0"):
        model.predict(image, index=1)
    assert of_file.to_networkx().number_of_edges() == len(of_array.edges) > 0
    np.testing.assert_allclose(of_array.positions, of_file.positions, atol=0.5)
    with pytest.raises(unraster.InputError, match="no molecule"):
        of_file.to_rdkit()


def test_views_vote_on_the_same_molecule_and_doubt_shows_in_the_score(trained, molecules):
    model = unraster.load(trained, overrides={"output.rotations": 8})
    assert_finds(model.predict(render(molecules[3], (36, 32)), pixel_size=0.25).to_networkx(), molecules[3])

    def view(labels):
        return unraster.Graph(
            np.eye(3)[: len(labels)], np.array(labels), np.array([[0, 1]]), np.ones(len(labels)), np.ones(1)
        )

    agreed = discount_disagreement(
        merge_views([view(["C", "N", "H"]), view(["C", "N"]), view(["C", "N"]), view(["C", "O"])])
    )
    assert dict(zip(agreed.labels, agreed.node_scores, strict=True)) == {"C": 1, "N": 0.75, "H": 0.25}
    assert agreed.edge_scores.tolist() == [1]


@pytest.mark.slow
def test_onnx_finds_the_same_molecules_in_scans_of_any_size(cli, model, trained, molecules, tmp_path):
    cli("export", trained, "--out", tmp_path / "a.onnx", "--nodes", 32)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["unraster"])["classes"])
    assert str(ROOT).encode() not in (tmp_path / "a.onnx").read_bytes()
    for rows, shape in zip(molecules, [(32, 32), (64, 40), (36, 100)], strict=False):
        stack = render(rows, shape)
        (kept,), (positions,), (labels,), _, (bonds,) = session.run(None, {"input": stack.transpose(2, 0, 1)[None]})
        graph = model.predict(stack, pixel_size=0.25)
        np.testing.assert_allclose(positions[kept], graph.positions, atol=1e-3)
        assert classes[labels[kept]].tolist() == graph.labels.tolist()
        assert np.argwhere(np.triu(bonds[kept][:, kept])).tolist() == graph.edges.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("task", ["roads", "scenes", "multitask"])
def test_other_models_export_and_match(cli, small_data, tmp_path, task):
    cli("train", *flags(task, small_data(task), tmp_path, train__max_steps=3, train__validation="never"))
    assert "are within" in cli("export", run_folder(tmp_path), "--out", tmp_path / "a.onnx").err


def test_a_small_checkpoint_predicts_names_no_folder_and_refuses_to_resume(cli, trained, stacks, tmp_path):
    cli("export", trained, "--out", tmp_path / "small.pt")
    assert str(stacks.parent).encode() not in (tmp_path / "small.pt").read_bytes()
    assert (tmp_path / "small.pt").stat().st_size < 0.6 * (trained / "checkpoints/best.pt").stat().st_size
    assert json.loads(cli("evaluate", tmp_path / "small.pt", stacks, "--json").out)["exact"] == 1
    resume = ["--override", "train.save_path", tmp_path, "--resume", tmp_path / "small.pt"]
    assert "weights only" in cli("train", "--config", trained / "config.yaml", *resume, status=2).err


def test_exported_weights_keep_their_overrides(cli, tmp_path):
    cli("export", "afm-co", "--out", tmp_path / "a.pt", "--override", "output.rotations", 2)
    assert unraster.load(tmp_path / "a.pt").config.output.rotations == 2
