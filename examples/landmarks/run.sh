#!/usr/bin/env bash
# Trains a small fingerspelling model and decodes, sized for a CPU. Ends on the character error rate.
# Usage: examples/landmarks/run.sh OUT [DATA]
# DATA holds train.csv, and may hold valid.csv and test.csv; without it, synthetic signers spell PHRASES (2000) phrases.
# TRAIN_FLAGS and DECODE_FLAGS in the environment override the flags below.
set -euo pipefail
[[ $# -eq 1 || ($# -eq 2 && -f $2/train.csv) ]] || { sed -n '3,5s/^# //p' "$0" >&2; exit 2; }
OUT=$1 data=${2:-$1/data} EXTRAS=landmarks
source "$(dirname "$0")/../common.sh"

if [[ $# -eq 1 ]]; then
  announce "Making synthetic signers"
  python "$ROOT/examples/landmarks/synthetic_signers.py" "$data" "${PHRASES:-2000}"
fi
valid=valid.csv
[[ -f $data/$valid ]] || valid=train.csv
test=test.csv
[[ -f $data/$test ]] || test=$valid
task=("$data" --user-dir "$USER_DIR" --task fingerspelling --batch-size 32 --num-workers 0)

announce "Training"
# shellcheck disable=SC2046,SC2086
logged "$OUT/train.log" fairseq-train "${task[@]}" --valid-subset "$valid" --use-speed \
  --concat 0.2 --resample 0.8 --flip 0.5 --affine 0.5 --temporal-mask 0.1 --spatial-mask 0.1 \
  --mask-prob 0.1 --random-token-prob 0.1 \
  --arch fingerspelling_tiny --dropout 0 --criterion fingerspelling_loss --eval-cer \
  --optimizer adam --adam-betas 0.9,0.98 --lr 3e-3 --clip-norm 1 --lr-scheduler polynomial_decay $(updates 1000 100) \
  --distributed-world-size 1 --save-dir "$OUT/model" --no-epoch-checkpoints \
  --validate-interval 100000 --save-interval 100000 --save-interval-updates 250 --keep-interval-updates 1 \
  --log-format simple --log-interval 100000 ${TRAIN_FLAGS:-}

announce "Decoding $test"
# shellcheck disable=SC2086
logged "$OUT/decode.log" fairseq-generate "${task[@]}" --path "$OUT/model/checkpoint_last.pt" --gen-subset "$test" \
  --beam 4 --max-len-b 70 ${DECODE_FLAGS:-}

printf '\nFinished after %d s\n' "$SECONDS"
[[ $test != train.csv ]] || echo "There is no valid.csv or test.csv, so this is the error on the training clips:"
sed -n 's/^Generate .*: \(CER .*\)/\1/p' "$OUT/decode.log" | tail -n 1
