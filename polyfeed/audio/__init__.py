"""From audio files to features: decoding, speed perturbation, Kaldi's fbank, CMVN and SpecAugment."""

from typing import TYPE_CHECKING, Any

from polyfeed.audio._decode import load
from polyfeed.audio._fbank import fbank
from polyfeed.audio._front_end import features
from polyfeed.audio._speed import change_speed

if TYPE_CHECKING:
    from polyfeed.audio._device_front_end import DeviceFrontEnd

__all__ = ["DeviceFrontEnd", "change_speed", "fbank", "features", "load"]


def __getattr__(name: str) -> Any:
    """Only the device front end needs torch, which takes seconds to import."""
    if name != "DeviceFrontEnd":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from polyfeed.audio._device_front_end import DeviceFrontEnd

    return DeviceFrontEnd
