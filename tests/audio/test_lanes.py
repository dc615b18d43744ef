import numpy as np
import pytest
from support import run

from polyfeed.audio import samples
from polyfeed.audio.kernels.lanes import LANES
from polyfeed.common import kernel_cache

KERNELS = """
import numpy as np
from polyfeed import audio, rng
from polyfeed.audio.dsp.rate import resample
from polyfeed.audio.kernels.lanes import LANES

integers = (30000 * (rng.uniform(0, 300_001) - 0.5)).astype(np.int16)
wave = resample(integers, 44100, 16000)
results = [wave, resample(wave, 48000, 16000), *(audio.change_speed(wave, speed) for speed in (0.9, 0.97, 1.1))]
results += [audio.fbank(wave), audio.fbank(wave[:500], 8000, num_mel_bins=23), audio.fbank(wave, 44100)]
"""


@pytest.mark.slow
def test_the_other_width_gives_the_same_bits(tmp_path):
    other, saved = 24 - LANES, tmp_path / "results.npz"
    script = f"{KERNELS}\nnp.savez({str(saved)!r}, LANES, *results)"
    run("python", "-c", script, _POLYFEED_LANES=str(other), NUMBA_CACHE_DIR=str(tmp_path))
    lanes, *theirs = np.load(saved).values()
    exec(KERNELS, here := {})
    assert lanes == other
    for ours, expected in zip(here["results"], theirs, strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_a_kernels_checksum_covers_the_width():
    assert f"<{LANES} x float>".encode() in kernel_cache._parts(samples._peak, (), {})
