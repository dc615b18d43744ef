#!/usr/bin/env bash
# Whitens random patches, then trains a sparse autoencoder on them and draws its filters.
# Usage: examples/patches/run.sh OUT [SOURCE [PATCHES_PER_IMAGE]]
# SOURCE is what polyfeed whiten takes; without it, synthetic images are drawn. TRAIN_FLAGS override the flags below.
set -euo pipefail
[[ $# -ge 1 && $1 != -* ]] || { sed -n '3,4s/^# //p' "$0" >&2; exit 2; }
OUT=$1 images=${2:-$1/leaves} per_image=${3:-10}
source "$(dirname "$0")/../common.sh"

if [[ $# -lt 2 ]]; then
  announce "Drawing synthetic images"
  python "$ROOT/examples/patches/make_leaves.py" "$images"
  per_image=2500
fi
patches=(--patches-per-image "$per_image" --valid-share 0.1)

announce "Whitening"
polyfeed whiten "$images" "${patches[@]}" --out "$OUT"

announce "Training on the cached patches"
# shellcheck disable=SC2046,SC2086
logged "$OUT/train.log" fairseq-train --user-dir "$USER_DIR" \
  --task whitened_patches --source "$images" "${patches[@]}" \
  --arch patch_autoencoder --criterion sparse_reconstruction --batch-size 512 $(updates 800 40) \
  --optimizer adam --lr 2e-2 --lr-scheduler polynomial_decay --distributed-world-size 1 --num-workers 0 \
  --save-dir "$OUT/model" --no-epoch-checkpoints --validate-interval 5 --save-interval 5 \
  --log-format simple --log-interval 10000 ${TRAIN_FLAGS:-}

printf '\nFinished after %d s. The filters are in %s\n' "$SECONDS" "$OUT/model/filters.png"
sed -n 's/.*| valid |.*| error \([^ ]*\) | mean_error \([^ ]*\) | active \([^ ]*\) .*/validation error \1; predicting the mean \2; active units \3/p' \
  "$OUT/train.log" | tail -n 1
