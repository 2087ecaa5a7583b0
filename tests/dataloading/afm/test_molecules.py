import os
import pickle
from pathlib import Path

import ase.build
import ase.io
import numpy as np
import pytest
from rdkit import Chem
from rdkit.Chem import rdDepictor
from scipy.spatial.distance import pdist

from unraster.dataloading.afm.simulate import conformer_cache
from unraster.dataloading.afm.simulate.conformer_cache import load_geometries
from unraster.dataloading.afm.simulate.conformers import build_conformers
from unraster.dataloading.afm.simulate.file_names import holds_molecules
from unraster.dataloading.afm.simulate.geometry import bonds_by_distance
from unraster.dataloading.afm.simulate.molecules import read_all, read_molecules
from unraster.errors import InputError

WATER = "3\nwater\nO 0 0 0 -0.4\nH 0.96 0 0 0.2\nH -0.24 0.93 0 0.2\n"
IMPOSSIBLE = "C1C[C@H]2C[C@H]1OO2"  # one bridgehead is inside out


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


def thickness(geometry):
    return np.ptp(geometry.positions[geometry.numbers > 1, 2])


def distance(geometry, first, second):
    return np.linalg.norm(geometry.positions[first] - geometry.positions[second])


def to_rdkit(smiles, geometry):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    conformer = Chem.Conformer(molecule.GetNumAtoms())
    conformer.SetPositions(np.ascontiguousarray(geometry.positions))
    molecule.AddConformer(conformer)
    return molecule


def as_bytes(geometries):
    return [
        [array.tobytes() for array in (each.positions, each.numbers, each.charges, each.bonds)] for each in geometries
    ]


@pytest.mark.parametrize(
    ("smiles", "least", "most"),
    [
        ("Brc1ccc(cc1)-c1ccc(cc1)-c1cccc(I)c1", 0, 0.05),
        ("CCCCCCOc1cccc(C(=O)O)c1", 0, 0.05),
        ("[c]1ccccc1", 0, 0.05),
        ("OB(O)c1cccs1", 0, 0.05),
        ("c1ccc2cccc2cc1", 0, 0.05),
        ("c1ccccc1[Cu]c1ccccc1", 0, 0.05),
        ("c1ccccn1->[Ag]<-n1ccccc1", 0, 0.05),
        ("c1cc2cc3ccc(cc4ccc(cc5ccc(cc1n2)[nH]5)n4)[nH]3", 0, 0.05),
        ("[Zn]123n4c5ccc4C=C4C=CC(=[N]41)C=c1ccc(n12)=CC1=[N]3C(=C5)C=C1", 0, 0.05),
        ("C1CCCCC1", 0.4, 0.55),  # a chair; a twisted boat has 0.8
        ("c1cc2ccc3ccc4ccc5ccc1c1c2c3c4c51", 0.7, 1.1),
        ("c1ccc2c(c1)ccc1ccc3ccccc3c12", 0.5, 1.5),
        ("Cc1ccccc1-c1ccccc1C", 1.5, 3),
        ("C[Si](C)(C)P(C)C", 1.5, 4),
    ],
)
def test_a_molecule_is_as_flat_as_it_can_be_and_has_the_bonds_of_its_smiles(smiles, least, most):
    (geometry,) = build_conformers(smiles)
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    assert least <= thickness(geometry) < most
    assert geometry.numbers.tolist() == [atom.GetAtomicNum() for atom in molecule.GetAtoms()]
    assert geometry.bonds.tolist() == bonds_by_distance(geometry.positions, geometry.numbers).tolist()
    assert all(
        1.3 < distance(geometry, *pair) < 1.5 for pair in molecule.GetSubstructMatches(Chem.MolFromSmarts("c:c"))
    )
    assert geometry.charges.sum() == pytest.approx(0, abs=1e-6)
    assert not geometry.charges[np.isin(geometry.numbers, (29, 30, 47))].any()


def test_strained_rings_are_relaxed_to_the_end():
    assert distance(build_conformers("NC1=NCc2occc21")[0], 2, 3) < 1.56


def test_chains_and_metal_bridges_are_stretched_out():
    assert distance(build_conformers("CCCCCCCCCCC")[0], 0, 10) == pytest.approx(12.6, abs=0.2)
    assert thickness(build_conformers("CCCCCC(C)CCCC")[0]) < 0.8
    assert distance(build_conformers("c1ccccc1[Au]c1ccccc1")[0], 5, 7) == pytest.approx(4.2, abs=0.1)


@pytest.mark.parametrize(
    "smiles", ["CC1(C)[C@@H]2CC[C@@]1(C)C(=O)C2", "C[C@H](N)O", "C[C@@H](N)O", r"C/C=C\c1ccccc1", "C/C=C/c1ccccc1"]
)
def test_stereochemistry_is_kept(smiles):
    for geometry in build_conformers(smiles, most=2):
        molecule = to_rdkit(smiles, geometry)
        Chem.AssignStereochemistryFrom3D(molecule)
        assert Chem.MolToSmiles(Chem.RemoveHs(molecule)) == Chem.CanonSmiles(smiles)


@pytest.mark.parametrize(
    ("smiles", "ways"),
    [
        ("Brc1ccc(cc1)-c1cccc(I)c1", 1),
        ("Brc1cccc(c1)-c1cccc(I)c1", 2),
        ("Brc1cccc(c1)C#Cc1cccc(I)c1", 2),
        ("O=Cc1cccc(C=O)c1", 3),
        ("O=[N+]([O-])c1cccc(F)c1", 1),
        ("COc1ccccc1Br", 2),  # one is strained, but a twist would relieve it
        ("CCCCCC", 1),
        ("[Ar]", 1),
    ],
)
def test_each_way_to_lie_flat_comes_once(smiles, ways):
    assert [thickness(geometry) < 0.05 for geometry in build_conformers(smiles, most=8)] == [True] * ways


def test_the_likeliest_rotamer_comes_first():
    for most in (1, 8):  # the nitrogens of bipyridine avoid each other
        assert distance(build_conformers("c1cccnc1-c1ncccc1", most=most)[0], 4, 7) > 3.4


def test_a_shape_is_a_function_of_the_seed():
    first, again, other = (as_bytes(build_conformers("CC1CCOC1", seed)) for seed in (2**40, 2**40, 1))
    assert first == again != other


@pytest.mark.parametrize(
    "text",
    [
        "OC methyl alcohol\nc1ccccc1F\n",
        "\ufeffSMILES\tname\r\n\r\n# two\r\n  OC\tmethyl alcohol\r\nc1ccccc1F fluorobenzene",
        'smiles;name\n"OC";methyl alcohol\n;\nc1ccccc1F;b\n',
        "smiles name\nOC methyl alcohol\nc1ccccc1F\n",
        '"OC","methyl alcohol"\nc1ccccc1F,\n',
    ],
)
def test_smiles_as_people_save_them(tmp_path, text):
    molecules = read_molecules(saved(tmp_path, "a.SMI", text))
    assert [(each.smiles, each.atoms) for each in molecules] == [("CO", 6), ("Fc1ccccc1", 12)]
    assert (molecules[0].text, molecules[0].name, molecules[0].elements) == ("OC", "methyl alcohol", (1, 6, 8))


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_smiles_are_taken_from_their_column(tmp_path, separator):
    text = 'My molecules\nName,SMILES\nCO,CCO\n"a b",c1ccccc1\n'.replace(",", separator)
    molecules = read_molecules(saved(tmp_path, "a.csv", text))
    assert [(each.name, each.smiles) for each in molecules] == [("CO", "CCO"), ("a b", "c1ccccc1")]


@pytest.mark.parametrize(
    "text",
    [
        WATER,
        "\ufeff\r\n" + WATER.lower().replace("\n", "\r\n").replace(" ", "\t") + "\r\n",
        WATER.replace("O", "8").replace("H", "1"),
        WATER.replace("water", 'Properties=species:S:1:pos:R:3:initial_charges:R:1 pbc="F F F"'),
        WATER.replace(".", ","),
        WATER.replace(" -0.4\n", " -0.4 1\n").replace(" 0.2\n", " 0.2 2\n"),
        WATER.replace("0.96", "9.6*^-1").replace("water", "gdb 3") + "1 2 3\nO O\nInChI=1S/H2O\n",
    ],
    ids=["plain", "Windows", "numbers", "extended", "decimal commas", "a sixth column", "QM9"],
)
def test_xyz_as_people_save_it(tmp_path, text):
    _, water = read_molecules(saved(tmp_path, "a.xyz", text + "\n" + text.lstrip("\ufeff")))
    assert (water.given.numbers.tolist(), water.given.charges.tolist()) == ([8, 1, 1], [-0.4, 0.2, 0.2])
    assert water.given.positions[1:].tolist() == [[0.96, 0, 0], [-0.24, 0.93, 0]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.smi", "CC\nC(C\nCC\nc1cc\n", r"(?s)line 2: 'C\(C' is not a valid.*line 4"),
        ("a.smi", "C.O\n", "several molecules"),
        ("a.smi", "\n", "holds no molecules"),
        ("a.xyz", WATER.replace("O", "Qq"), "line 3.*'Qq' is no element"),
        ("a.xyz", WATER.replace("0.96", "0.9.6"), "line 4"),
        ("a.xyz", WATER.replace("0.96", "nan"), "line 4"),
        ("a.xyz", WATER.replace("-0.4", "8"), "line 3.*no partial charge is that large"),
        ("a.xyz", WATER.replace("3\nw", "4\nw"), "ends before"),
        ("a.xyz", "my molecules\n" + WATER, "line 1: a frame starts with"),
        ("a.xyz", WATER.replace("water", 'Lattice="1 2"'), "line 1: this frame's"),
        ("a.pdb", "", "give SMILES"),
        ("a.docx", "words", "give SMILES"),
    ],
)
def test_a_bad_molecule_is_named_by_its_line(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_molecules(saved(tmp_path, name, text))


def test_the_good_molecules_of_all_files_come_with_every_fault(tmp_path):
    record = Chem.MolToMolBlock(Chem.MolFromSmiles("CN"))
    paths = [
        saved(tmp_path, "a.smi", "C(\nCC\n*C\n"),
        tmp_path / "missing.cif",
        saved(tmp_path, "b.xyz", WATER.replace("O", "Qq") + WATER + "3\n"),
        saved(tmp_path, "c.sdf", f"broken\n$$$$\n{record}$$$$\n"),
    ]
    molecules, faults = read_all(paths)
    assert [each.elements for each in molecules] == [(1, 6), (1, 8), (1, 6, 7)]
    places = ["a.smi, line 1", "a.smi, line 3", "missing.cif", "b.xyz, line 3", "b.xyz, line 11", "c.sdf, line 1"]
    assert all(place in fault for place, fault in zip(places, faults, strict=True))


def test_an_sdf_keeps_its_coordinates_unless_it_is_a_drawing(tmp_path):
    (built,) = build_conformers("CC(C)O")
    in_space, drawn = Chem.RemoveHs(to_rdkit("CC(C)O", built)), Chem.MolFromSmiles("c1ccccc1O")
    in_space.SetProp("_Name", "isopropanol")
    rdDepictor.Compute2DCoords(drawn)
    text = "$$$$\n".join(map(Chem.MolToMolBlock, (in_space, drawn))).replace("\n", "\r\n")
    first, second = read_molecules(saved(tmp_path, "a.sdf", text))
    assert (first.name, first.atoms, second.smiles, second.given) == ("isopropanol", 12, "Oc1ccccc1", None)
    assert first.geometry().positions[:4] == pytest.approx(built.positions[:4], abs=1e-3)
    assert first.geometry().charges == pytest.approx(built.charges)


@pytest.mark.parametrize("name", ["a.cif", "a.pdb", "POSCAR", "a@1.traj", "geometry.in", "a.xsf", "a.extxyz"])
@pytest.mark.filterwarnings("ignore:FHI-aims IO")
def test_a_molecule_in_a_box_is_read_through_ase_and_gets_the_charges_of_its_smiles(tmp_path, name):
    (built,) = build_conformers("N#Cc1cc(O)cnc1Cl")
    atoms = ase.Atoms(built.numbers, built.positions + 10, cell=[20, 20, 20], pbc=True)
    ase.io.write(tmp_path / name, atoms)
    (molecule,) = read_molecules(tmp_path / name)
    assert holds_molecules(tmp_path / name)
    assert pdist(molecule.given.positions) == pytest.approx(pdist(built.positions), abs=0.01)
    assert molecule.given.charges == pytest.approx(built.charges, abs=0.01)
    assert (molecule.given.lattice, molecule.given.bonds.tolist()) == (None, built.bonds.tolist())


def test_stacks_and_folders_are_no_molecule_files(tmp_path):
    (tmp_path / "a.xyz").mkdir()
    assert not any(holds_molecules(tmp_path / name) for name in ("a.h5", "a.npz", "a.npy", "POSCAR.tar", "a.xyz"))


@pytest.mark.parametrize("name", ["a.extxyz", "a.traj"])
def test_the_lattice_is_the_cell_vectors_that_bonds_cross(tmp_path, name):
    sheet = ase.build.graphene("BN", a=2.5, vacuum=8)
    chain = ase.Atoms("C2Au", [[0, 5, 0.1], [1.3, 5, 9.9], [1, 12, 0]], cell=[2.6, 20, 10], pbc=True)
    ase.io.write(tmp_path / name, [sheet, sheet.repeat((4, 4, 1)), chain])
    small, large, ribbon = (molecule.given for molecule in read_molecules(tmp_path / name))
    assert small.lattice == pytest.approx(sheet.cell[:2])
    assert small.bonds.tolist() == [[0, 1]]
    assert small.charges[0] > 0.1
    assert large.charges == pytest.approx(np.tile(small.charges, 16))
    assert ribbon.lattice.tolist() == [[2.6, 0, 0]]
    assert ribbon.positions[:, 2] == pytest.approx([0.1, -0.1, 0])
    assert ribbon.charges == pytest.approx([0, 0, 0])


def test_a_pickled_trajectory_is_refused(tmp_path):
    (tmp_path / "a.traj").write_bytes(b"PickleTrajectory" + pickle.dumps({"numbers": [1]}))
    with pytest.raises(InputError, match="cannot be read"):
        read_molecules(tmp_path / "a.traj")


@pytest.fixture
def built(tmp_path, monkeypatch):
    """The SMILES that `load_geometries` builds, with an empty cache of small chunks."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    calls = []
    monkeypatch.setattr(conformer_cache, "_MEAN_CHUNK", 2)
    monkeypatch.setattr(conformer_cache, "build_conformers", lambda each: calls.append(each) or build_conformers(each))
    return calls


def test_cached_geometries_equal_fresh_ones_and_outlast_a_new_line_and_damage(tmp_path, built):
    lines = ["C" * length + end for length in (1, 2, 3) for end in ("O", "N", "F", "Cl")]
    molecules = read_molecules(saved(tmp_path, "a.smi", "\n".join([*lines, "OC"])))
    molecules += read_molecules(saved(tmp_path, "a.xyz", WATER))
    fresh = as_bytes(molecule.geometry(0) for molecule in molecules)
    assert as_bytes(load_geometries(molecules, 1)) == as_bytes(load_geometries(molecules, 2)) == fresh
    assert sorted(built) == sorted(lines)

    built.clear()
    load_geometries(read_molecules(saved(tmp_path, "b.smi", "\n".join(["CBr", *lines]))), 1)
    assert "CBr" in built
    assert len(built) < len(lines) / 2

    for index, path in enumerate((tmp_path / "cache").rglob("*.npz")):
        contents = path.read_bytes()
        path.write_bytes(contents[:100] if index % 2 else contents[:200] + b"damage" + contents[206:])
    assert as_bytes(load_geometries(molecules, 1)) == fresh


@pytest.mark.usefixtures("built")
def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    Path(os.environ["XDG_CACHE_HOME"]).write_text("a file")
    (geometry,) = load_geometries(read_molecules(saved(tmp_path, "a.smi", "O")), 1)
    assert geometry.numbers.tolist() == [8, 1, 1]


@pytest.mark.usefixtures("built")
def test_all_that_cannot_be_built_are_named(tmp_path):
    molecules = read_molecules(saved(tmp_path, "a.smi", f"{IMPOSSIBLE}\nCC\n{IMPOSSIBLE}\n"))
    with pytest.raises(InputError, match=r"(?s)line 1: no geometry.*line 3: no geometry"):
        load_geometries(molecules, 1)
    with pytest.raises(InputError, match="line 3: no geometry"):
        molecules[2].geometry()


def test_a_ring_that_a_drawing_twists_is_turned_over_too():
    assert len(build_conformers("O=C(Nc1ccc2OCOc2c1)c1cccnc1", most=8)) == 4
