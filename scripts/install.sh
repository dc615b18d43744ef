#!/usr/bin/env bash
# Makes .venv and installs polyfeed into it, editable. Does nothing when that is already done.
# Usage: scripts/install.sh [EXTRAS]    (default: fairseq)
# PYTHON picks the interpreter (3.10 to 3.12); POLYFEED_TORCH picks the torch release.
set -euo pipefail
cd "$(dirname "$0")/.."
extras=${1:-fairseq}
stamp=.venv/polyfeed.stamp
state="$PWD $(cksum < setup.py)"
grep -qsF "$state $extras" "$stamp" && exit 0

supported() { "$1" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info[:2] <= (3, 12))' 2>/dev/null; }
if [[ ! -x .venv/bin/pip ]]; then
  for python in ${PYTHON:-python3 python3.12 python3.11 python3.10} ""; do
    [[ -n $python ]] || { echo "fairseq needs Python 3.10, 3.11 or 3.12: set PYTHON to one" >&2; exit 1; }
    supported "$python" && break
  done
  "$python" -m venv .venv
fi

echo "Installing polyfeed[$extras] into .venv; this takes a few minutes"
# fairseq needs omegaconf 2.0.6, whose metadata pip 24.1 and later reject.
.venv/bin/python -m pip install --quiet "pip<24.1"
# With a pinned release, pip takes the CPU build from any index that offers one.
.venv/bin/python -c 'import torch' 2>/dev/null || .venv/bin/pip install --quiet "${POLYFEED_TORCH:-torch==2.13.0}"
.venv/bin/pip install --quiet --editable ".[$extras]"
echo "$state $extras" > "$stamp"
