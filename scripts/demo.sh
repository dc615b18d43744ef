#!/usr/bin/env bash
# Installs polyfeed, then runs `polyfeed demo`: prepare, three stages and decoding, on a small corpus of synthetic speech.
# Usage: scripts/demo.sh [OUT]    (default: a new folder under runs/)
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/install.sh"
exec "$root/.venv/bin/polyfeed" demo "${1:-$root/runs/demo-$(date +%Y%m%d-%H%M%S)}"
