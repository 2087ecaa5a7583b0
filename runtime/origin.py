"""What a run was made from: the command, the versions and a copy of the code."""

import json
import platform
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from .files import replacing

SOURCE = Path(__file__).parents[1]
_PACKAGES = ("unraster", "torch", "pytorch-ignite", "numpy", "scipy", "h5py")


def write_origin(path: Path, job_names: list[str]) -> None:
    commit = None
    if (SOURCE / ".git").exists():
        describe = ["git", "-C", str(SOURCE), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None
        except FileNotFoundError:  # compute nodes often have no git
            commit = None
    origin = {
        "command": sys.argv,
        "jobs": job_names,
        "git_commit": commit,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "versions": {name: metadata.version(name) for name in _PACKAGES},
    }
    with replacing(path) as partial:
        partial.write_text(json.dumps(origin, indent=2) + "\n")


def founding_jobs(path: Path) -> list[str]:
    try:
        return list(json.loads(path.read_bytes())["jobs"])
    except (OSError, ValueError, KeyError):
        return []


def copy_code(path: Path) -> None:
    packages = [SOURCE, *(marker.parent for marker in SOURCE.glob("*/__init__.py"))]
    files = sorted(file for package in packages for kind in ("*.py", "*.yaml") for file in package.glob(kind))
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for file in files:
            archive.write(file, "unraster" / file.relative_to(SOURCE), zipfile.ZIP_DEFLATED)
