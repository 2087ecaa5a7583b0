#!/usr/bin/env bash
# All that needs a GPU, cut off at ten minutes: the CUDA tests, then the benchmarks.
#   bash benchmarks/gpu.sh train.h5 test.h5
set -uo pipefail
here=$(dirname "$0")
python -c "import ignite, monai, psutil, torch, unraster.train; print(torch.cuda.get_device_name(), 'with torch', torch.__version__)" || exit

timeout 150 python -m pytest -q -n 4 --tb=short -rs "$here/../tests/test_cuda.py"
tests=$?
timeout $((590 - SECONDS)) python "$here/gpu.py" "$@" && exit $tests
