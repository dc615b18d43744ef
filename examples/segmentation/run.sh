#!/usr/bin/env bash
# Trains a small U-Net, sized for a CPU. Ends on the held-out Dice scores beside those of the best plain threshold.
# Usage: examples/segmentation/run.sh OUT [DATA]
# DATA holds 6 or more grey images with two-class masks; without it, synthetic cells are drawn. TRAIN_FLAGS override.
set -euo pipefail
[[ $# -ge 1 && $1 != -* ]] || { sed -n '3,4s/^# //p' "$0" >&2; exit 2; }
OUT=$1 data=${2:-$1/cells}
source "$(dirname "$0")/../common.sh"

sizes=()
if [[ $# -lt 2 ]]; then
  announce "Drawing synthetic cells"
  python "$ROOT/examples/segmentation/make_cells.py" "$data"
  sizes=(--input-size 284 --output-size 196)
fi

announce "Training, with a sixth of the images held out"
# shellcheck disable=SC2046,SC2086
logged "$OUT/train.log" fairseq-train "$data" --user-dir "$USER_DIR" \
  --task image_segmentation --augment --num-folds 6 --fold 5 ${sizes[@]+"${sizes[@]}"} --predictions-dir "$OUT/masks" \
  --arch unet_tiny --criterion segmentation_loss --batch-size 1 $(updates 300 20) \
  --optimizer adam --lr 1e-2 --clip-norm 1 --lr-scheduler polynomial_decay --distributed-world-size 1 --num-workers 0 \
  --save-dir "$OUT/model" --no-epoch-checkpoints --validate-interval 10 --save-interval 10 \
  --log-format simple --log-interval 1000 ${TRAIN_FLAGS:-}

printf '\nFinished after %d s. The picture is %s\n' "$SECONDS" "$OUT/segmentation.png"
python "$ROOT/examples/segmentation/score_masks.py" "$data" "$OUT/masks" "$OUT/segmentation.png"
