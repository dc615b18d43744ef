"""Audio files to mono waveforms at one rate."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile
import soxr

from polyfeed._files import PathLike
from polyfeed.audio._cut_off import check_decoded, check_header
from polyfeed.audio._wave import Wave, as_wave, peak
from polyfeed.errors import DataError

_LOSSY_FORMATS = ("MP3", "OGG")  # their headers only estimate the length, and their decoders overshoot
_FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")


@contextmanager
def _opened(path: PathLike) -> Iterator[soundfile.SoundFile]:
    try:
        # Python opens the file, since libsndfile only says "System error".
        with open(path, "rb", buffering=0) as raw:
            if os.fstat(raw.fileno()).st_size == 0:
                raise ValueError("the file is empty")
            with soundfile.SoundFile(os.dup(raw.fileno())) as file:
                check_header(file)
                yield file
    except soundfile.LibsndfileError as error:
        raise DataError(f"{path}: damaged, or not audio that libsndfile reads ({error.error_string})") from None
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def _read_mono(file: soundfile.SoundFile) -> Wave:
    # Casting ourselves is three times as fast as libsndfile's conversion.
    if file.subtype == "PCM_16" and file.channels == 1:
        wave = as_wave(file.read(dtype="int16"))
    else:
        wave = file.read(dtype="float32", always_2d=True).mean(axis=1)
    check_decoded(file, len(wave))
    if file.subtype in _FLOAT_SUBTYPES and (top := peak(wave)) > 1:
        wave /= np.float32(top)
    return wave


def _resampled_length(samples: int, from_rate: int, to_rate: int) -> int:
    return -(-samples * to_rate // from_rate)


def load(path: PathLike, sample_rate: int = 16000) -> Wave:
    """A file's audio as a mono float32 array in [-1, 1] at ``sample_rate``.

    Channels are averaged. A float file beyond full scale is scaled down; the overshoot of a codec or of resampling is
    clipped. A missing, damaged or cut-off file raises ``DataError``.
    """
    if sample_rate <= 0:
        raise ValueError(f"sample_rate must be positive, not {sample_rate}")
    with _opened(path) as file:
        wave, file_rate, lossy = _read_mono(file), file.samplerate, file.format in _LOSSY_FORMATS
    if file_rate != sample_rate:
        length = _resampled_length(len(wave), file_rate, sample_rate)
        # soxr rounds the length; trailing zeros, which it assumes anyway, make it long enough to cut.
        padded = np.concatenate([wave, np.zeros(-(-file_rate // sample_rate), np.float32)])
        wave = soxr.resample(padded, file_rate, sample_rate)[:length]
    return np.clip(wave, -1, 1, out=wave) if lossy or file_rate != sample_rate else wave


def count_samples(path: PathLike, sample_rate: int) -> int:
    """``len(load(path, sample_rate))``, from the header wherever that is exact."""
    with _opened(path) as file:
        samples = len(_read_mono(file)) if file.format in _LOSSY_FORMATS else file.frames
        return _resampled_length(samples, file.samplerate, sample_rate)
