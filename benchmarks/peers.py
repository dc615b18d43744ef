"""The fbanks of other libraries, each set up to be as fast as we can make it."""

import importlib
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest import mock

import numpy as np
import soundfile
import soxr
import torch
from numpy.typing import NDArray

from polyfeed.audio.dsp.kaldi_options import EPSILON, FbankOptions

Floats = NDArray[np.float32]
Extract = Callable[[Floats], Floats]  # from samples on Kaldi's scale

FULL_SCALE = np.float32(32768)
NOT_KALDI = ("librosa", "DALI")  # they have no DC removal, and other mel filters


def import_torchaudio() -> Any:
    """Imports torchaudio, mocking its C extension where that fails to load. Nothing timed here needs the extension."""
    try:
        return importlib.import_module("torchaudio")
    except (OSError, RuntimeError):
        sys.modules["torchaudio._extension"] = mock.MagicMock(_IS_TORCHAUDIO_EXT_AVAILABLE=False)
        return importlib.import_module("torchaudio")


def lhotse_extractor(options: FbankOptions, device: str = "cpu") -> Any:
    from lhotse import Fbank, FbankConfig

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about snip_edges, which Kaldi has on
        settings = {"num_filters": options.num_mel_bins, "window_type": options.window_type, "device": device}
        return Fbank(FbankConfig(int(options.sample_frequency), snip_edges=True, high_freq=0, dither=0, **settings))


def lhotse_fbank(options: FbankOptions) -> Extract:
    extract = torch.inference_mode()(lhotse_extractor(options).extract)
    return lambda wave: extract(wave, int(options.sample_frequency))


def torchaudio_fbank(options: FbankOptions) -> Extract:
    extract = torch.inference_mode()(import_torchaudio().compliance.kaldi.fbank)
    settings = {name: getattr(options, name) for name in ("sample_frequency", "num_mel_bins", "window_type")}
    return lambda wave: extract(torch.from_numpy(wave)[None], **settings).numpy()


def native_fbank(options: FbankOptions) -> Extract:
    import kaldi_native_fbank

    settings = kaldi_native_fbank.FbankOptions()
    settings.frame_opts.dither, settings.mel_opts.num_bins = 0, options.num_mel_bins
    settings.frame_opts.samp_freq, settings.frame_opts.window_type = options.sample_frequency, options.window_type

    def extract(wave: Floats) -> Floats:
        extractor = kaldi_native_fbank.OnlineFbank(settings)
        extractor.accept_waveform(options.sample_frequency, wave.tolist())
        return np.stack([extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)])

    return extract


def librosa_fbank(options: FbankOptions) -> Extract:
    import librosa

    size, rate = options.fft_size, options.sample_frequency
    shape: dict[str, Any] = {"n_mels": options.num_mel_bins, "fmin": options.low_freq, "htk": True, "norm": None}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about empty filters, which Kaldi has too
        filters = librosa.filters.mel(sr=rate, n_fft=size, **shape)
    window = np.pad(options.window(), (0, size - options.window_size)).astype(np.float32)

    def extract(wave: Floats) -> Floats:
        emphasised = np.zeros(len(wave) + size - options.window_size, np.float32)
        emphasised[1 : len(wave)] = wave[1:] - np.float32(options.preemphasis_coefficient) * wave[:-1]
        spectrum = librosa.stft(emphasised, n_fft=size, hop_length=options.hop, window=window, center=False)
        return np.log(np.maximum(filters @ (spectrum.real**2 + spectrum.imag**2), EPSILON)).T

    return extract


def dali_fbank(options: FbankOptions) -> Extract:
    """NVIDIA DALI's log-mel pipeline, run on the CPU."""
    from nvidia.dali import Pipeline, fn, math

    framing = {"nfft": options.fft_size, "window_length": options.window_size, "window_step": options.hop}
    bands = {"nfilter": options.num_mel_bins, "freq_low": options.low_freq, "mel_formula": "htk", "normalize": False}
    pipeline = Pipeline(1, 1, None, prefetch_queue_depth=1, exec_async=False, exec_pipelined=False)
    with pipeline:
        wave = fn.preemphasis_filter(fn.external_source(name="wave", no_copy=True))
        power = fn.spectrogram(wave, window_fn=options.window().tolist(), center_windows=False, layout="tf", **framing)
        mel = fn.mel_filter_bank(power, sample_rate=options.sample_frequency, **bands)
        pipeline.set_outputs(math.log(math.max(mel, EPSILON)))
    pipeline.build()
    return lambda wave: np.array(pipeline.run(wave=[wave])[0][0])


def fbank_peers(options: FbankOptions) -> dict[str, Extract]:
    """Each peer's fbank by name. DALI is left out unless installed, and kaldi-native-fbank if a mel filter is empty."""
    makers = {
        "lhotse": lhotse_fbank,
        "torchaudio": torchaudio_fbank,
        "kaldi-native-fbank": native_fbank,
        "librosa": librosa_fbank,
    }
    if not options.mel_filters().any(axis=1).all():
        del makers["kaldi-native-fbank"]
    with suppress(ImportError):
        importlib.import_module("nvidia.dali")
        makers["DALI"] = dali_fbank
    return {name: make(options) for name, make in makers.items()}


def soxr_speed(wave: Floats, speed: float, rate: int = 16000) -> Floats:
    """To 16 kHz, with rate and speed in one pass."""
    return wave if rate * speed == 16000 else soxr.resample(wave, rate * speed, 16000, "HQ")


def file_to_fbank(extract: Extract, lossy: bool = False) -> Callable[[str, float], Floats]:
    """The peers' pipeline: read with soundfile, change rate and speed with soxr, normalise the peak, then ``extract``.

    Reading 16-bit audio as int16 and casting is three times as fast as soundfile's default. Lossy codecs give floats.
    """

    def features(path: str, speed: float) -> Floats:
        samples, rate = soundfile.read(path, dtype="float32" if lossy else "int16")
        wave = soxr_speed(samples.astype(np.float32, copy=False), speed, rate)
        wave *= FULL_SCALE / max(wave.max(), -wave.min(), 1e-9)
        return extract(wave)

    return features
