"""Writes the demo's corpus: short commands in synthetic speech, spoken by espeak-ng, which must be installed.

The three splits share voices and words, and no sentence.
"""

import argparse
import io
import itertools
import random
import subprocess
from pathlib import Path

import soundfile
import soxr

SAMPLE_RATE = 16000
WORDS = (
    ("take", "move", "find", "paint", "lift", "count"),
    ("two", "three", "four", "five", "six", "nine"),
    ("red", "green", "blue", "black", "yellow", "white"),
    ("boxes", "lamps", "chairs", "books", "doors", "cups"),
)
VOICES = ("en-us", "en-gb", "en-us+m3", "en-us+f2", "en-gb+f4", "en-gb-x-rp+m2")
SPLITS = {"test": 60, "valid": 40, "train": 500, "audio": 200}  # "audio" goes without transcripts


def speak(sentence: str, path: Path, draw: random.Random) -> None:
    voice = ["-v", draw.choice(VOICES), "-s", str(draw.randint(165, 200)), "-p", str(draw.randint(35, 65))]
    spoken = subprocess.run(["espeak-ng", "-z", "--stdout", *voice, sentence], capture_output=True, check=True).stdout
    wave, rate = soundfile.read(io.BytesIO(spoken), dtype="float32")
    # MP3 at 16 kbit/s, so that the corpus fits in a repository.
    wave = 0.8 * soxr.resample(wave, rate, SAMPLE_RATE)
    soundfile.write(path, wave, SAMPLE_RATE, bitrate_mode="CONSTANT", compression_level=0.95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    (folder / "clips").mkdir(parents=True)
    draw = random.Random(0)
    sentences = [" ".join(words) for words in itertools.product(*WORDS)]
    draw.shuffle(sentences)

    unused = iter(sentences)
    tables: dict[str, list[tuple[str, ...]]] = {}
    for split, count in SPLITS.items():
        tables[split] = []
        for number, sentence in enumerate(itertools.islice(unused, count)):
            name = f"{split}{number:03}"
            speak(sentence, folder / "clips" / f"{name}.mp3", draw)
            tables[split].append((name, f"clips/{name}.mp3", sentence))

    def write(name: str, rows: list[tuple[str, ...]]) -> None:
        (folder / f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))

    for split in ("train", "valid", "test"):
        write(split, [("id", "path", "text"), *tables[split]])
    write("audio", [("id", "path"), *(row[:2] for row in tables["train"] + tables["audio"])])
    texts = [row[2] for row in tables["train"]] + list(unused)
    write("text", [("id", "text"), *((f"text{number:03}", text) for number, text in enumerate(texts))])


if __name__ == "__main__":
    main()
