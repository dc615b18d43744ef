"""polyfeed's fbank beside lhotse's and kaldi-native-fbank's, on one core.

Usage: python benchmarks/fbank.py MANIFEST

Values are compared before times are. Each figure is the least CPU time of interleaved repeats over the same clips.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import kaldi_native_fbank
import numpy as np
import torch
from lhotse import Fbank, FbankConfig
from numpy.typing import NDArray
from timing import least_times, use_one_thread

from polyfeed import audio
from polyfeed.manifest import open_manifest

Floats = NDArray[np.float32]

SAMPLE_RATE = 16000
FULL_SCALE = np.float32(32768)
MEAN_TOLERANCE, LARGEST_TOLERANCE = 1e-3, 0.1


def lhotse_fbank() -> Callable[[Floats], Floats]:
    """Its usual extractor, built once and run without autograd."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about snip_edges, which Kaldi has on
        extractor = Fbank(FbankConfig(snip_edges=True, high_freq=0, dither=0))

    @torch.inference_mode()
    def extract(wave: Floats) -> Floats:
        return extractor.extract(wave, SAMPLE_RATE)

    return extract


def native_fbank(wave: Floats) -> Floats:
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    extractor = kaldi_native_fbank.OnlineFbank(options)
    extractor.accept_waveform(SAMPLE_RATE, wave.tolist())
    return np.stack([extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)])


def extract_all(extract: Callable[[Floats], Floats], waves: list[Floats]) -> None:
    for wave in waves:
        extract(wave)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", help="TSV of id, audio path and text")
    parser.add_argument("--clips", type=int, default=24, help="taken evenly from the manifest")
    parser.add_argument("--repeats", type=int, default=20)
    args = parser.parse_args()
    processor = use_one_thread()

    rows = open_manifest(args.manifest)
    waves = [audio.load(row.audio) for row in rows[:: max(len(rows) // args.clips, 1)][: args.clips]]
    scaled = [wave * FULL_SCALE for wave in waves]  # the peers are not charged for this
    contenders: dict[str, tuple[Callable[[Floats], Floats], list[Floats]]] = {
        "polyfeed": (audio.fbank, waves),
        "lhotse": (lhotse_fbank(), scaled),
        "kaldi-native-fbank": (native_fbank, scaled),
    }

    values = {name: np.concatenate([run(wave) for wave in inputs]) for name, (run, inputs) in contenders.items()}
    errors = {name: np.abs(each - values["polyfeed"]) for name, each in values.items()}
    for name, error in errors.items():
        if not (error.mean() <= MEAN_TOLERANCE and error.max() <= LARGEST_TOLERANCE):
            raise SystemExit(
                f"polyfeed and {name} differ by {error.mean():.1e} on average and {error.max():.1e} at most"
            )

    best = least_times({name: partial(extract_all, *pair) for name, pair in contenders.items()}, args.repeats)

    seconds = sum(map(len, waves)) / SAMPLE_RATE
    print(f"{len(waves)} clips, {seconds:.0f} s of audio, 80 bins, one thread of {processor}\n")
    print(f"{'':20}{'x real time':>12}{'x lhotse':>10}{'mean error':>12}{'largest':>9}")
    for name, spent in best.items():
        speeds = f"{seconds / spent:12,.0f}{best['lhotse'] / spent:10.2f}"
        print(f"{name:20}{speeds}{errors[name].mean():12.1e}{errors[name].max():9.1e}")


if __name__ == "__main__":
    main()
