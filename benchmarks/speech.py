"""The speech path beside its peers, on one core.

Usage: python benchmarks/speech.py MANIFEST [MORE...]

MANIFEST holds real speech with transcripts. Transcripts are taken from the further manifests too, so that English and
Mandarin can be measured in one run. Values are compared before times are. Each figure is the least CPU time of
interleaved repeats; the row of workers is in wall time, and needs two idle cores.
"""

import argparse
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import speech_audio
import speech_epoch
import speech_text
from results import Result, draw_chart
from speech_audio import Stored
from timing import keep_freed_memory, use_one_thread

from polyfeed.audio.dsp.kaldi_options import FbankOptions
from polyfeed.audio.samples import as_wave
from polyfeed.corpus.lengths import read_row
from polyfeed.manifest import open_manifest
from polyfeed.text import HAN
from polyfeed.text.languages import language_named
from polyfeed.text.normalising import plain

GROUPS = ("fbank", "files", "decoding", "text", "epoch")
FBANK, EPOCH = "Fbank", "An epoch of stage 3"
OWN_DECODERS = (Stored("WAV", "WAV", "PCM_16", 16000, 6), Stored("FLAC", "FLAC", "PCM_16", 16000, 2.4))
FILES = (
    *OWN_DECODERS,
    Stored("44.1 kHz WAV", "WAV", "PCM_16", 44100, 4),
    Stored("48 kHz WAV", "WAV", "PCM_16", 48000, 4.5),
    Stored("48 kHz MP3", "MP3", "MPEG_LAYER_III", 48000, 2.1),
    Stored("48 kHz Opus", "OGG", "OPUS", 48000, 1.9),
)
CHARTED = (FBANK, *(stored.work for stored in FILES), EPOCH)
MOST_TEXTS = 1000


def language(text: str) -> str:
    return "zh" if re.search(f"[{HAN}]", text) else "en"


def measure(args: argparse.Namespace, folder: Path) -> Iterator[Result | str]:
    rows, repeats = open_manifest(args.manifests[0]), args.repeats
    rows_taken = rows[:: max(len(rows) // args.clips, 1)][: args.clips]
    waves = [as_wave(read_row(row, speech_audio.RATE)) for row in rows_taken]
    yield f"{len(waves)} clips, {sum(map(len, waves)) / speech_audio.RATE:.0f} s of audio"
    if "fbank" in args.only:
        yield (usual := speech_audio.fbank(FBANK, 18, waves, FbankOptions(), repeats))
        peak, limit = speech_audio.fbank_limit(repeats)
        share = usual.speeds["polyfeed"] / limit
        yield f"  {share:.0%} of the arithmetic limit: {limit:,.0f} x real time at {peak / 1e9:.0f} GFLOP/s"
        eat = FbankOptions(num_mel_bins=128, window_type="hanning")
        yield speech_audio.fbank("Fbank, EAT's 128 bins", 10, waves, eat, repeats)
        yield speech_audio.fbank("Fbank at 8 kHz", 10, waves, FbankOptions(8000), repeats)
    if "files" in args.only:
        for stored in FILES:
            yield from speech_audio.file_to_fbank(stored, waves, folder, -(-repeats // 2))
    if "decoding" in args.only:
        yield from (speech_audio.decoding(stored, waves, folder, repeats) for stored in OWN_DECODERS)
        yield speech_audio.mp3_segments(waves[0], folder, repeats)
    if "text" in args.only:
        texts = [row.text for path in args.manifests for row in open_manifest(path)[:MOST_TEXTS]]
        for work, lang, target in (("Mandarin to phones", "zh", 20), ("English to phones", "en", 10)):
            chosen = [plain(text, language_named(lang)) for text in texts if language(text) == lang]
            yield speech_text.phones(work, target, chosen, lang, repeats) if chosen else f"{work}: no such text"
    if "epoch" in args.only:
        clips = [(as_wave(read_row(row, speech_audio.RATE)), row.text) for row in rows[: args.epoch_rows]]
        corpus = speech_epoch.Corpus.write(clips, args.epoch_rows, language(rows[0].text), folder)
        yield f"The epoch has {args.epoch_rows} pairs, {corpus.seconds / 3600:.1f} hours, and half as many text rows"
        yield speech_epoch.epoch(EPOCH, 7, corpus, -(-repeats // 5))
        yield from speech_epoch.workers("The same with two workers", 1.7, corpus, repeats)
        yield speech_epoch.sources("The same from a pack", corpus, -(-repeats // 4))
        yield f"First batch: {speech_epoch.first_batch_seconds(corpus):.1f} s after the imports; target 3"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", nargs="+")
    parser.add_argument("--clips", type=int, default=24, help="taken evenly from the manifest")
    parser.add_argument("--epoch-rows", type=int, default=1000, help="a smaller manifest is repeated")
    parser.add_argument("--repeats", type=int, default=20, help="of the quick rows; the slow ones take fewer")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--chart", help="draw the README's chart into this PNG file")
    args = parser.parse_args()
    print(caption := f"One thread of {use_one_thread()}")
    keep_freed_memory()

    charted = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["POLYFEED_CACHE"] = folder
        for result in measure(args, Path(folder)):
            print(result, flush=True)
            charted += [result] if isinstance(result, Result) and result.work in CHARTED else []
    if args.chart:
        draw_chart(charted, f"{caption}. Ratios are to lhotse.", args.chart)


if __name__ == "__main__":
    main()
