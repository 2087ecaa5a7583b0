#!/usr/bin/env bash
# Installs the lowest version that setup.cfg allows of each dependency into .venv-lowest, and runs the quick tests.
set -euo pipefail
cd "$(dirname "$0")/.."

"${PYTHON:-python3}" -m venv .venv-lowest
bin=.venv-lowest/bin
$bin/pip install --quiet uv
# Only the dependencies that we name are held down. The tools of the extra `dev` have no bounds, and are the newest.
$bin/uv pip install --python $bin/python --resolution lowest-direct \
    -e '.[audio,backbones,export,grasps,instruments,mjcf,maps,volumes,vtk]'
$bin/uv pip install --python $bin/python -e '.[dev]'
$bin/pytest -n 2 -m "not slow" "$@"
$bin/pytest -n 2 -m slow tests/inference/test_api.py "$@"  # the only ones that use the extra `export`
