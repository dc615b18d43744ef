"""Splits a manifest of whole audio files into wav2vec manifests, holding every tenth clip out as valid.tsv."""

import argparse
import os
from pathlib import Path

import soundfile

from polyfeed.manifest import open_manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    rows = open_manifest(args.manifest, fields=("id", "audio", "codes"))
    if any(row.start or row.end is not None or row.channel is not None for row in rows):
        parser.error(f"{args.manifest} names segments or channels, which a wav2vec manifest cannot hold")
    paths = [row.audio for row in rows]
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    lines = [f"{os.path.relpath(path, root)}\t{soundfile.info(path).frames}\n" for path in paths]
    args.folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "valid"):
        own = [line for number, line in enumerate(lines) if (number % 10 == 0) == (split == "valid")]
        (args.folder / f"{split}.tsv").write_text("".join([f"{root}\n", *own]), encoding="utf-8")


if __name__ == "__main__":
    main()
