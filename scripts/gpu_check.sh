#!/usr/bin/env bash
# Runs the CUDA tests and the GPU benchmark. It installs and downloads nothing: it uses .venv, or else the environment
# that is active, which needs polyfeed[fairseq,test] and a CUDA build of torch. The benchmark runs even if a test fails.
# Usage: scripts/gpu_check.sh [MANIFEST]    (speech for the benchmark; default: the demo's synthetic corpus)
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
[[ -x $root/.venv/bin/python ]] && export PATH="$root/.venv/bin:$PATH"
python - <<'PYTHON' || exit 2
import importlib.util, sys

needed = ("torch", "polyfeed_repairs", "fairseq", "pytest", "xdist", "hypothesis", "lhotse", "torchaudio")
if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
    sys.exit(f"{sys.executable} lacks {', '.join(missing)}: run scripts/install.sh fairseq,landmarks,test where there is a network")
import torch

if not torch.cuda.is_available():
    sys.exit(f"torch {torch.__version__} sees no GPU")
PYTHON

status=0
(cd "$root" && python -m pytest -m gpu --numprocesses 3 --quiet) || status=1
python "$root/benchmarks/gpu.py" "$@" || status=1
echo "Finished after $SECONDS s, with exit status $status"
exit $status
