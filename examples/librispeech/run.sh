#!/usr/bin/env bash
# The three stages on LibriSpeech, with mmspeech_base, sized for eight GPUs.
# Usage: examples/librispeech/run.sh CORPUS OUT
# CORPUS is the unpacked LibriSpeech folder, with dev-clean and any of the train-* and test-* subsets.
#   PAIRED    the subsets whose transcripts are used, as a pattern (default: train-*); all train-* serve as audio
#   LM_TEXT   librispeech-lm-norm.txt.gz, to use every LM_STRIDE-th line (default: 10) as text in place of transcripts
#   ENCODER   a Hugging Face model or fairseq checkpoint, for MMSpeech's codes from its LAYER (default: 9), not fbank's
set -euo pipefail
[[ $# == 2 && -d $1/dev-clean ]] || { sed -n '3,4s/^# //p' "$0" >&2; exit 2; }
CORPUS=$(cd "$1" && pwd) OUT=$2
source "$(dirname "$0")/../three_stages.sh"

text=()
if [[ ! -f $OUT/prepared/task.flags ]]; then
  rm -f "$OUT"/{pairs,audio}.tsv
  # shellcheck disable=SC2086
  polyfeed convert "$CORPUS"/${PAIRED:-train-*}/ --out "$OUT/pairs.tsv"
  polyfeed convert "$CORPUS"/train-*/ --fields id,audio --out "$OUT/audio.tsv"
  if [[ -n ${LM_TEXT:-} ]]; then
    gzip -cdf "$LM_TEXT" | awk -v stride="${LM_STRIDE:-10}" 'NR % stride == 0' > "$OUT/text.txt"
    text=(--text-data "$OUT/text.txt")
  fi
fi
prepare --lang en --speech-text-data "$OUT/pairs.tsv" --audio-data "$OUT/audio.tsv" "${text[@]}" \
  --vocab-size 5000 "${CODES[@]}"

# CTC on tokens holds the decoder to the audio, and the weights keep the many codes from drowning the transcripts.
common=(--arch mmspeech_base --text-ctc --subsampler-channels 128 --conv-layers 2 --conv-kernel 15
  --loss-weights s2c=0.2,pp=0.5
  --valid-data "$CORPUS/dev-clean" --max-tgt-length 128 --sentence-avg --grouped-shuffling
  --num-workers 4 --save-interval-updates 5000 --keep-interval-updates 1 --log-interval 200 $(precision))
stage 1 "${common[@]}" $(updates 50000 2500) --lr 5e-4 --max-tokens 16000
stage 2 "${common[@]}" $(updates 200000 10000) --lr 5e-4 --max-tokens 40000
stage 3 "${common[@]}" $(updates 60000 2500) --lr 2e-4 --max-tokens 40000

for subset in "$CORPUS"/test-*/; do
  [[ -d $subset ]] || continue
  decode "$(basename "$subset")" "$subset" --max-tokens 40000 --beam 10 --max-len-b 256
done
