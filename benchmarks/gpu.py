"""On one GPU: the share of training that is spent waiting for data, and the device front end beside its peers.

Usage: python benchmarks/gpu.py [MANIFEST]

MANIFEST holds speech with transcripts; by default the demo's synthetic clips are joined to the lengths of read speech.
Each part runs in a process of its own, which shows its progress and is ended at the time limit.
"""

import argparse
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import peers
import torch
from speech import language
from speech_audio import RATE
from speech_epoch import Corpus

from polyfeed.audio.samples import as_wave
from polyfeed.common.flags import flag_name
from polyfeed.corpus.lengths import read_row
from polyfeed.manifest import open_manifest

ROOT = Path(__file__).resolve().parent.parent
PARTS = ("wait", "wait-device", "front-end")
WARM_UP_SHARE = 0.3  # of the updates
SHOWN_EVERY = 25  # updates
SAMPLES_PER_FRAME = 160
_UPDATE = "| train_inner | "
_MODEL_OUTLINE = re.compile(r" *[()]")

Clip = tuple[peers.Floats, str]


def read_clips(manifest: str | None, count: int) -> list[Clip]:
    rows = open_manifest(manifest or ROOT / "examples/demo/corpus/train.tsv")[:count]
    clips = [(as_wave(read_row(row, RATE)), row.text) for row in rows]
    if manifest:
        return clips
    groups = [clips[start : start + 3 + start % 8] for start in range(len(clips))]
    return [(np.concatenate([wave for wave, _ in group]), " ".join(text for _, text in group)) for group in groups]


class Child:
    """Iterating runs a command and gives its lines as they come. After that, ``failure`` says what went wrong."""

    def __init__(self, command: Sequence[Any], limit: float) -> None:
        self.command, self.limit, self.failure = command, limit, ""

    def __iter__(self) -> Iterator[str]:
        piped: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        env = os.environ | {"PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(self.command, env=env, start_new_session=True, **piped) as process:

            def end(failure: str = "") -> None:
                self.failure = self.failure or failure
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # its workers too, which hold the pipe open

            timer = threading.Timer(self.limit, end, [f"ended at the limit of {self.limit:g} s"])
            timer.start()
            try:
                yield from (line.rstrip() for line in process.stdout or ())
                process.wait()
            finally:
                timer.cancel()
                end(f"failed with status {process.returncode}" if process.returncode else "")


def training_command(corpus: Corpus, args: argparse.Namespace, on_device: bool) -> list[Any]:
    settings = asdict(corpus.settings) | {"valid_data": corpus.folder / "few.tsv", "device_front_end": on_device}
    flags = [flag_name(name) + f"={value}" * (value is not True) for name, value in settings.items() if value]
    flags += [f"--user-dir={ROOT}/fairseq_user_dir", "--task=unify_speech_text_task", f"--arch={args.arch}"]
    flags += ["--criterion=speech_pretrain_loss", "--optimizer=adam", "--lr=1e-5", "--num-workers=2", "--no-save"]
    flags += ["--max-epoch=1", f"--max-tokens={args.max_tokens}", f"--save-dir={corpus.folder}/run"]
    flags += ["--log-format=json", "--log-interval=1", "--disable-validation", "--distributed-world-size=1"]
    flags += ["--bf16" if args.device == "cuda" else "--cpu", *shlex.split(args.train_flags)]
    return [Path(sys.executable).with_name("fairseq-train"), *flags]


def waiting(corpus: Corpus, args: argparse.Namespace, on_device: bool) -> str:
    """Trains for an epoch, and prints the share of the time after the warm-up that was spent waiting for data."""
    child, started = Child(training_command(corpus, args, on_device), args.limit), time.monotonic()
    seconds, waits = [], []
    for line in child:
        if _UPDATE not in line:
            if not _MODEL_OUTLINE.match(line):
                print(f"  {line[:160] if '| INFO |' in line else line}")  # fairseq logs its whole config
            continue
        update = json.loads(line.partition(_UPDATE)[2])
        seconds.append(1 / max(float(update["ups"]), 0.01))
        waits.append(float(update["data_wait"]))
        if len(seconds) % SHOWN_EVERY == 1:
            print(f"  {time.monotonic() - started:.0f} s: update {len(seconds)}")
    warm_up = int(WARM_UP_SHARE * len(seconds)) + 1
    if steady := seconds[warm_up:]:
        print(
            f"{args.arch}, two workers, front end {'on the device' if on_device else 'in the workers'}: "
            f"{np.average(waits[warm_up:], weights=steady):.2f}% waiting over {len(steady)} updates "
            f"of {1000 * np.mean(steady):.0f} ms (median {1000 * np.median(steady):.0f}); target under 1%"
        )
        if not child.failure:
            print(f"  {corpus.seconds / len(seconds) / np.mean(steady):,.0f} hours of audio per hour")
    return child.failure


def front_end(args: argparse.Namespace) -> str:
    child = Child([sys.executable, Path(__file__).with_name("gpu_front_end.py"), *sys.argv[1:]], args.limit)
    for line in child:
        print(line)
    return child.failure


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", nargs="?")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--limit", type=float, default=180, help="seconds for each part")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tries the benchmark out")
    parser.add_argument("--clips", type=int, default=128, help="shared among the front ends' batches")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--arch", default="mmspeech_base")
    parser.add_argument("--updates", type=int, default=150, help="about as many make the epoch")
    parser.add_argument("--max-tokens", type=int, default=30000, help="frames in a batch")
    parser.add_argument("--train-flags", default="", help="more flags for fairseq-train, as --train-flags='...'")
    return parser.parse_args()


def main() -> None:
    args, failures = arguments(), []
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    print(torch.cuda.get_device_name() if args.device == "cuda" else "The CPU, which says nothing about a GPU")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["POLYFEED_CACHE"], corpus = folder, None
        for part in args.parts:
            print(f"== {part}")
            if part == "front-end":
                failure = front_end(args)
            else:
                corpus = corpus or _corpus(args, Path(folder))
                failure = waiting(corpus, args, on_device=part == "wait-device")
            if failure:
                print(f"{part} {failure}")
                failures.append(part)
    if failures:
        raise SystemExit(f"Not finished: {', '.join(failures)}")


def _corpus(args: argparse.Namespace, folder: Path) -> Corpus:
    clips = read_clips(args.manifest, args.clips)
    frames_per_row = np.mean([len(wave) for wave, _ in clips]) / SAMPLES_PER_FRAME
    rows = max(int(args.updates * args.max_tokens / frames_per_row), len(clips))
    return Corpus.write(clips, rows, language(clips[0][1]), folder)


if __name__ == "__main__":
    main()
