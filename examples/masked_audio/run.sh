#!/usr/bin/env bash
# Masked reconstruction of spectrograms, sized for two CPU cores. Ends on the validation loss beside that of the mean.
# Usage: examples/masked_audio/run.sh TSV OUT [span|block1d|block2d]
# TSV lists ids and audio paths. TRAIN_FLAGS in the environment override the flags below.
set -euo pipefail
[[ $# -ge 2 && -f $1 ]] || { sed -n '3,4s/^# //p' "$0" >&2; exit 2; }
OUT=$2 kind=${3:-block2d}
source "$(dirname "$0")/../common.sh"
wav2vec_manifests "$1"

# Crops of 2.56 s, and fewer masks a clip than the papers use, keep a step cheap.
cells=(--cell-frames 2 --clone-batch 2 $(updates 300 30))
[[ $kind == block2d ]] && cells=(--clone-batch 2 --mask-length 3 $(updates 600 50))
announce "Training with $kind masks"
# shellcheck disable=SC2086
logged "$OUT/$kind.log" fairseq-train "$OUT/manifests" --user-dir "$USER_DIR" \
  --task masked_audio_pretraining --mask-type "$kind" --target-length 256 "${cells[@]}" \
  --arch masked_audio_tiny --criterion masked_reconstruction --batch-size 8 \
  --optimizer adam --lr 2e-3 --clip-norm 1 --lr-scheduler polynomial_decay --distributed-world-size 1 --num-workers 0 \
  --save-dir "$OUT/$kind" --no-epoch-checkpoints --validate-interval 10 --save-interval 10 \
  --log-format simple --log-interval 1000 ${TRAIN_FLAGS:-}

printf '\nFinished after %d s\n' "$SECONDS"
sed -n 's/.*| valid |.*| loss \([^ ]*\) | mean_loss \([^ ]*\) .*/validation loss \1; predicting the mean \2/p' \
  "$OUT/$kind.log" | tail -n 1
