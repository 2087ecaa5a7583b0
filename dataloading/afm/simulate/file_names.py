"""Telling files of molecules by their names. This imports no chemistry, as every AFM run asks."""

import re
from pathlib import Path

SMILES_SUFFIXES = (".smi", ".smiles", ".txt", ".csv", ".tsv")
SDF_SUFFIXES = (".sdf", ".sd", ".mol")
XYZ_SUFFIXES = (".xyz", ".extxyz")
# ASE reads more than these, but under names that other data has too, such as .json, .out and .dat.
_ASE_SUFFIXES = (
    ".cif", ".pdb", ".traj", ".in", ".xsf", ".vasp", ".poscar", ".cube", ".gen", ".gro", ".cell", ".gjf", ".com",
    ".pwi", ".pwo", ".xsd", ".car", ".cjson", ".xv",
)  # fmt: skip
_VASP_NAME = re.compile(r"(POSCAR|CONTCAR|OUTCAR|XDATCAR)[^.]*")


def holds_molecules(path: Path) -> bool:
    """Whether `path` is named like a file of molecules, or is a folder of only such files."""
    suffixes = SMILES_SUFFIXES + SDF_SUFFIXES + XYZ_SUFFIXES + _ASE_SUFFIXES
    files = list_molecule_files(path)
    return bool(files) and all(file.suffix.lower() in suffixes or _VASP_NAME.fullmatch(file.name) for file in files)


def list_molecule_files(path: Path) -> list[Path]:
    """Return the file `path`, or the files in the folder `path` in the order of their names."""
    return sorted(file for file in path.glob("[!.]*") if not file.is_dir()) if path.is_dir() else [path]
