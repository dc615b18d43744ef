#!/usr/bin/env bash
# The three stages on AISHELL-1, with mmspeech_base, sized for four GPUs.
# Usage: examples/aishell/run.sh CORPUS OUT
# CORPUS is the unpacked data_aishell folder. Its per-speaker archives may still be packed.
#   LEXICON   a lexicon of word TAB phones, to use in place of pypinyin
#   ENCODER   a Hugging Face model or fairseq checkpoint, for MMSpeech's codes from its LAYER (default: 9), not fbank's
set -euo pipefail
transcripts=${1:-}/transcript/aishell_transcript_v0.8.txt
[[ $# == 2 && -f $transcripts ]] || { sed -n '3,4s/^# //p' "$0" >&2; exit 2; }
CORPUS=$(cd "$1" && pwd) OUT=$2
source "$(dirname "$0")/../three_stages.sh"

audio=$CORPUS/wav
if [[ ! -d $audio/train ]]; then
  audio=$(cd "$OUT" && pwd)/wav
  ln -sfn "$CORPUS/transcript" "$OUT/transcript"  # where polyfeed looks for them: beside wav
  if [[ ! -f $OUT/prepared/task.flags ]]; then
    mkdir -p "$audio"
    for archive in "$CORPUS"/wav/*.tar.gz; do tar -xzf "$archive" -C "$audio"; done
  fi
fi
prepare --lang zh --speech-text-data "$audio/train" --audio-data "$audio/train" \
  ${LEXICON:+--text2phone-path "$LEXICON"} "${CODES[@]}"

# CTC on tokens holds the decoder to the audio, and the weights keep the many codes from drowning the transcripts.
common=(--arch mmspeech_base --text-ctc --subsampler-channels 128 --conv-layers 2 --conv-kernel 15
  --loss-weights s2c=0.2,pp=0.5
  --valid-data "$audio/dev" --max-tgt-length 128 --sentence-avg --grouped-shuffling
  --num-workers 4 --log-interval 200 $(precision))
stage 1 "${common[@]}" $(updates 10000 1000) --lr 5e-4 --max-tokens 4000
stage 2 "${common[@]}" $(updates 60000 5000) --lr 5e-4 --max-tokens 30000
stage 3 "${common[@]}" $(updates 40000 2500) --lr 2e-4 --max-tokens 30000

decode test "$audio/test" --max-tokens 30000 --beam 10 --max-len-b 128
