"""From audio files to features: decoding, speed perturbation, Kaldi's fbank, CMVN and SpecAugment."""

from polyfeed.audio._decode import load
from polyfeed.audio._fbank import fbank
from polyfeed.audio._front_end import features
from polyfeed.audio._speed import change_speed

__all__ = ["change_speed", "fbank", "features", "load"]
