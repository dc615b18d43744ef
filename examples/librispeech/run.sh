#!/usr/bin/env bash
# The three stages on LibriSpeech, with mmspeech_base, sized for eight GPUs.
# Usage: examples/librispeech/run.sh CORPUS OUT
# CORPUS is the unpacked LibriSpeech folder, with dev-clean and any of the train-* and test-* subsets.
#   PAIRED    the subsets whose transcripts are used, as a pattern (default: train-*); all train-* serve as audio
#   LM_TEXT   librispeech-lm-norm.txt.gz, to use every LM_STRIDE-th line (default: 10) as text in place of transcripts
set -euo pipefail
[[ $# == 2 && -d $1/dev-clean ]] || { sed -n '3,4s/^# //p' "$0" >&2; exit 2; }
CORPUS=$(cd "$1" && pwd) OUT=$2
source "$(dirname "$0")/../three_stages.sh"

# manifest SUBSET...   Each chapter's *.trans.txt has lines "ID WORDS", and ID.flac lies beside it.
manifest() {
  printf 'id\tpath\ttext\n'
  find -L "$@" -name '*.trans.txt' -exec awk -v OFS='\t' 'NF {
    folder = FILENAME; sub(/[^\/]*$/, "", folder)
    print $1, folder $1 ".flac", substr($0, length($1) + 2)
  }' {} + | LC_ALL=C sort
}

text=()
if [[ ! -f $OUT/prepared/task.flags ]]; then
  # shellcheck disable=SC2086
  manifest "$CORPUS"/${PAIRED:-train-*}/ > "$OUT/pairs.tsv"
  manifest "$CORPUS"/train-*/ | cut -f 1,2 > "$OUT/audio.tsv"
  manifest "$CORPUS/dev-clean" > "$OUT/dev-clean.tsv"
  if [[ -n ${LM_TEXT:-} ]]; then
    gzip -cdf "$LM_TEXT" | awk -v stride="${LM_STRIDE:-10}" 'NF && NR % stride == 0 { print "lm" NR "\t" $0 }' \
      > "$OUT/text.tsv"
    text=(--text-data "$OUT/text.tsv")
  fi
fi
prepare --lang en --speech-text-data "$OUT/pairs.tsv" --audio-data "$OUT/audio.tsv" "${text[@]}" \
  --vocab-size 5000 --audio-code-dict-size 500

common=(--arch mmspeech_base --valid-data "$OUT/dev-clean.tsv" --max-tgt-length 128 --sentence-avg
  --num-workers 4 --save-interval-updates 5000 --keep-interval-updates 1 --log-interval 200 $(precision))
stage 1 "${common[@]}" $(updates 50000 2500) --lr 5e-4 --max-tokens 16000
stage 2 "${common[@]}" $(updates 200000 10000) --lr 5e-4 --max-tokens 40000
stage 3 "${common[@]}" $(updates 60000 2500) --lr 2e-4 --max-tokens 40000

for subset in "$CORPUS"/test-*/; do
  [[ -d $subset ]] || continue
  name=$(basename "$subset")
  manifest "$subset" > "$OUT/$name.tsv"
  decode "$name" "$OUT/$name.tsv" --max-tokens 40000 --beam 5 --max-len-b 256
done
