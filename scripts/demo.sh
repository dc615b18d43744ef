#!/usr/bin/env bash
# Installs polyfeed, then runs the main job on a small corpus of synthetic speech: prepare, three stages, decoding.
# Usage: scripts/demo.sh [OUT]    (default: a new folder under runs/)
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/install.sh"
OUT=${1:-$root/runs/demo-$(date +%Y%m%d-%H%M%S)}
source "$root/examples/three_stages.sh"
corpus=$root/examples/demo/corpus

prepare --lang en --speech-text-data "$corpus/train.tsv" --text-data "$corpus/text.tsv" \
  --audio-data "$corpus/audio.tsv" --audio-code-dict-size 50 --num-mel-bins 40

common=(--arch mmspeech_tiny --valid-data "$corpus/valid.tsv" --audio-mask-length 2 --dropout 0 --lr 2e-3
  --batch-size 16 --num-workers 0 --validate-interval 5 --save-interval 5 --log-interval 100 --distributed-world-size 1)
stage 1 "${common[@]}" $(updates 150 50)
stage 2 "${common[@]}" $(updates 100 30)
stage 3 "${common[@]}" $(updates 320 50)

decode test "$corpus/test.tsv" --batch-size 32
