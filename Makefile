PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint demo-data opencl slurm browser

demo: .venv/installed
	$(BIN)/unraster demo $(RECIPE)

test: lint opencl slurm browser
	$(BIN)/pytest -n 2 --dist worksteal

quick: lint
	$(BIN)/pytest -n 2 -m "not slow"

# mypy finds a package only in a folder of its name, so it reaches the checkout through a link.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/source && ln -sfn ../.. .venv/source/unraster
	cd .venv/source && ../bin/mypy --config-file unraster/setup.cfg -p unraster
	$(BIN)/lint-imports

demo-data: .venv/installed-dev opencl
	rm -f dataloading/demo/*.h5
	$(BIN)/unraster simulate dataloading/demo/train.smi --size 48 --out dataloading/demo/train.h5
	$(BIN)/unraster simulate dataloading/demo/unseen.smi --size 48 --seed 1 --out dataloading/demo/unseen.h5

# The simulator needs an OpenCL driver. Where none is found and none can be installed, its tests are skipped.
opencl: .venv/installed-dev
	@$(BIN)/python -c "import pyopencl; pyopencl.get_platforms()" 2>/dev/null || \
	if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -q && apt-get install -qy --no-install-recommends pocl-opencl-icd; \
	else echo "No OpenCL driver. On Debian or Ubuntu: sudo apt-get install pocl-opencl-icd"; fi

# The tests start a SLURM of their own, which needs root. Without one they are skipped, except in CI.
slurm:
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && ! { command -v slurmd && command -v ip; } >/dev/null; then \
		apt-get update -q && DEBIAN_FRONTEND=noninteractive \
		apt-get install -qy --no-install-recommends slurm-wlm munge iproute2; fi

# The report is tested in Chromium. Without one those tests are skipped, except in CI.
browser:
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && ! command -v chromium >/dev/null; then \
		apt-get update -q && apt-get install -qy --no-install-recommends chromium; fi

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -e '.[audio,backbones,grasps,maps,volumes]'
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install -e '.[audio,backbones,export,grasps,mjcf,maps,volumes,vtk,simulate,dev]'
	touch .venv/installed $@
