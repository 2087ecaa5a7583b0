"""What a run was made from: the command, the versions and a copy of the code."""

import json
import platform
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any

from unraster.configs.schema import Config
from unraster.configs.user_code import file_of, is_user_class
from unraster.runtime.files import atomic_write

SOURCE = Path(__file__).parents[2]
_PACKAGES = ("unraster", "torch", "pytorch-ignite", "numpy", "scipy", "h5py")


def write_origin(path: Path, config: Config, job_names: list[str]) -> None:
    origin = {
        "command": sys.argv,
        "jobs": job_names,
        "drawn_seed": config.drawn_seed,
        "git_commit": _commit(SOURCE) if (SOURCE / ".git").exists() else None,
        "task_git_commit": _commit(file_of(config.task).parent) if is_user_class(config.task) else None,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "versions": {name: metadata.version(name) for name in _PACKAGES},
    }
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(origin, indent=2) + "\n")


def read_origin(path: Path) -> dict[str, Any]:
    """Empty if it is missing or torn."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, TypeError, ValueError:
        return {}


def copy_code(path: Path, config: Config) -> None:
    """unraster's source; and for a user's own task or model, what has been imported from its folder."""
    packages = [SOURCE]
    for package in packages:
        packages += [marker.parent for marker in package.glob("*/__init__.py")]
    files = sorted(file for package in packages for kind in ("*.py", "*.yaml") for file in package.glob(kind))
    names = {file: "unraster" / file.relative_to(SOURCE) for file in files}
    for key, reference in config.user_classes.items():
        folder = file_of(reference).parent
        for name in list(sys.modules):
            # By its name, so that an environment inside the folder is left out.
            stem = folder.joinpath(*name.split("."))
            for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
                if file not in names and file.is_file():
                    names[file] = key.removesuffix(".name") / file.relative_to(folder)
    with atomic_write(path) as partial, zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
        for file, name_inside in names.items():
            archive.write(file, name_inside, zipfile.ZIP_DEFLATED)


def _commit(folder: Path) -> str | None:
    describe = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None
    except FileNotFoundError:  # compute nodes often have no git
        return None
