"""Kaldi's log-mel filterbank features."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyfeed.audio.dsp.kaldi_options import FbankOptions
from polyfeed.audio.dsp.numpy_fbank import plain_fbank
from polyfeed.audio.kernels.log_mel import fast_fbank, supports
from polyfeed.audio.samples import FULL_SCALE, MOST_PEAK, Wave, as_wave, checked_peak, peak

# Below this peak a clip is silence, and the gain that normalises it would overflow float32.
SILENCE = 1e-30
_cached_options = functools.lru_cache(maxsize=16)(FbankOptions)


def fbank(wave: ArrayLike, sample_rate: int = 16000, **options: Any) -> NDArray[np.float32]:
    """Kaldi's fbank, shape (frames, bins), of a mono ``wave`` in [-1, 1], which is scaled by 32768 inside.

    Options are named as in ``torchaudio.compliance.kaldi.fbank``, with 80 bins by default.
    """
    channel = options.pop("channel", -1)
    if channel >= 0:
        wave = np.atleast_2d(np.asarray(wave))[channel]
    settings = _cached_options(**{"sample_frequency": sample_rate, **options})
    if sample_rate not in (16000, settings.sample_frequency):
        raise ValueError(f"sample_rate={sample_rate} contradicts sample_frequency={settings.sample_frequency}")
    return compute_fbank(as_wave(wave), settings, FULL_SCALE, MOST_PEAK)


def normalised_fbank(wave: Wave, options: FbankOptions) -> NDArray[np.float32]:
    """With the peak brought to full scale first, as sox's ``gain -n`` does."""
    top = peak(wave)
    return compute_fbank(wave, options, FULL_SCALE / top if top > SILENCE else FULL_SCALE)


def compute_fbank(wave: Wave, options: FbankOptions, gain: float, most_peak: float = math.inf) -> NDArray[np.float32]:
    frames = options.frame_count(len(wave))
    is_empty = frames == 0 or len(wave) < options.min_duration * options.sample_frequency
    is_fast = supports(options)
    if is_empty or not (is_fast and options.snip_edges):  # otherwise the kernel sees every sample, and checks them
        checked_peak(peak(wave), most_peak)
    if is_empty:
        return np.zeros((0, options.num_mel_bins + options.use_energy), np.float32)
    if not options.snip_edges:
        wave = _mirror_edges(wave, frames, options)
    features = fast_fbank(wave, gain, options, most_peak) if is_fast else plain_fbank(wave, gain, options)
    return features - features.mean(axis=0) if options.subtract_mean else features


def _mirror_edges(wave: Wave, frames: int, options: FbankOptions) -> Wave:
    """Centres frame i on sample (i + 1/2) * hop."""
    start = options.hop // 2 - options.window_size // 2
    end = start + (frames - 1) * options.hop + options.window_size
    before = max(-start, 0)
    return np.pad(wave, (before, max(end - len(wave), 0)), mode="symmetric")[start + before : end + before]
