# h5py and onnxruntime have no build for a newer Python than the one in .python-version.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test pytest quick seeds lowest lint demo-data system

demo: .venv/installed
	$(BIN)/unraster demo $(RECIPE)

# System packages install while pip does, and the linters run beside the tests.
test:
	$(MAKE) -j 2 system .venv/installed-dev
	$(MAKE) -j 2 lint pytest

# The tests start hundreds of Pythons, which should find the bytecode that the first has written. Many wait for a signal
# or for SLURM, so a third worker keeps two cores busy.
pytest: .venv/installed-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 3 --dist worksteal --durations 10 -m "not long"

quick: lint
	$(BIN)/pytest -n 2 -m "not slow"

seeds: .venv/installed-dev
	for precision in fp32 bf16; do for seed in 0 1 2; do \
		TEST_PRECISION=$$precision TEST_SEED=$$seed $(BIN)/pytest -n 2 --dist worksteal -m learning || exit; \
	done; done

lowest:
	PYTHON=$(PYTHON) scripts/test_lowest_versions.sh

# mypy finds a package only in a folder of its name, so it reaches the checkout through a link.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/source && ln -sfn ../.. .venv/source/unraster
	cd .venv/source && ../bin/mypy --config-file unraster/setup.cfg -p unraster
	$(BIN)/lint-imports

demo-data: .venv/installed
	rm -f dataloading/demo/*.h5
	$(BIN)/unraster simulate dataloading/demo/train.smi --size 48 --out dataloading/demo/train.h5
	$(BIN)/unraster simulate dataloading/demo/unseen.smi --size 48 --seed 1 --out dataloading/demo/unseen.h5

# An OpenCL driver for ppafm, SLURM, and Chromium for the report. Tests that lack theirs are skipped; in CI,
# they fail instead.
MISSING := $(if $(wildcard /etc/OpenCL/vendors/*.icd),,pocl-opencl-icd) \
	$(if $(shell command -v slurmd),,slurm-wlm munge) \
	$(if $(shell command -v ip),,iproute2) \
	$(if $(shell command -v chromium),,chromium)
system:
	@if [ -z "$(strip $(MISSING))" ]; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $(MISSING); \
	else echo "Some tests need these Debian packages, or their like: $(strip $(MISSING))"; fi

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -e '.[audio,backbones,grasps,instruments,maps,volumes]'
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --no-compile -e '.[audio,backbones,export,grasps,instruments,mjcf,maps,volumes,vtk,dev]'
	touch .venv/installed $@
