"""From audio files to features: decoding, speed perturbation, feature extractors and transforms."""

from typing import TYPE_CHECKING, Any

from polyfeed.audio.config import FeatureConfig, copy_feature_config, read_feature_config
from polyfeed.audio.conv_layers import ConvLayers
from polyfeed.audio.decoding import clips_file, parquet_pages
from polyfeed.audio.decoding.embedded import (
    KEPT_GROUP_BYTES,
    bytes_in_cell,
    cell_address,
    int8_address,
    snappy_address,
    stream_address,
)
from polyfeed.audio.decoding.reading import (
    MOST_OVERSHOOT,
    Description,
    Excerpt,
    describe_audio,
    load,
    read_channels,
    read_samples,
    read_stretch,
    resampled_length,
    warm_up_reading,
)
from polyfeed.audio.decoding.source import split_address
from polyfeed.audio.decoding.stored_features import count_frames, holds_features, read_features
from polyfeed.audio.dsp.cmvn import GlobalCmvn
from polyfeed.audio.dsp.corruption import Corruption
from polyfeed.audio.dsp.fbank import compute_fbank, fbank
from polyfeed.audio.dsp.kaldi_options import FbankOptions
from polyfeed.audio.dsp.numpy_fbank import plain_fbank
from polyfeed.audio.dsp.spec_augment import SpecAugment
from polyfeed.audio.dsp.speed import FASTEST, MOST_PHASES, SLOWEST, at_speed, change_speed, simple_fraction
from polyfeed.audio.extractors import EXTRACTORS, KALDI, FeatureExtractor, register_extractor
from polyfeed.audio.front_end import Deferred, FrontEnd, features
from polyfeed.audio.kernels.lanes import LANES
from polyfeed.audio.kernels.log_mel import fast_fbank, fbank_kernel
from polyfeed.audio.samples import FULL_SCALE, Features, Samples, Wave, as_wave
from polyfeed.audio.transforms import register_transform

if TYPE_CHECKING:
    from polyfeed.audio.device.module import DeviceFrontEnd

__all__ = [
    "DeviceFrontEnd",
    "FeatureExtractor",
    "change_speed",
    "fbank",
    "features",
    "load",
    "register_extractor",
    "register_transform",
]


def __getattr__(name: str) -> Any:
    """Only the device front end needs torch, which takes seconds to import."""
    if name != "DeviceFrontEnd":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from polyfeed.audio.device.module import DeviceFrontEnd

    return DeviceFrontEnd
