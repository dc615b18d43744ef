import numpy as np
import pytest
import soxr
from support import noise, write_clip

from polyfeed import audio
from polyfeed.audio.dsp import rate
from polyfeed.audio.kernels.downsample import downsample, plain_downsample
from polyfeed.manifest import open_manifest

LOWERED = [(each, 16000) for each in (22050, 24000, 32000, 44100, 48000, 96000)] + [(44100, 8000), (44100, 24000)]
LENGTHS = (0, 1, 7, 500, 40_001, 300_000)  # the longest has blocks that touch neither end


def through_soxr(wave, from_rate, to_rate):
    resampled = soxr.resample(np.pad(wave, (0, 16)), from_rate, to_rate)
    return resampled[: -(-len(wave) * to_rate // from_rate)].clip(-1, 1)


@pytest.mark.parametrize("rates", LOWERED, ids=str)
def test_kernel_agrees_with_plain_numpy_and_stays_inside_its_input(rates):
    tables = rate._filter(*rates).tables
    for samples in LENGTHS:
        wave = np.pad(noise(samples), 64, constant_values=np.nan)[64:-64]
        length = rate.resampled_length(samples, *rates)
        np.testing.assert_allclose(downsample(wave, tables, length), plain_downsample(wave, tables, length), atol=3e-7)


@pytest.mark.parametrize("rates", LOWERED, ids=str)
def test_a_lowered_rate_has_soxrs_samples_from_first_to_last(rates):
    for samples in LENGTHS:
        integers = (noise(samples, level=0.9).clip(-1, 1) * 32767).astype(np.int16)  # so loud that it overshoots
        wave = integers / np.float32(32768)
        np.testing.assert_allclose(rate.resample(wave, *rates), through_soxr(wave, *rates), rtol=0, atol=4e-6)
        assert np.array_equal(rate.resample(integers, *rates), rate.resample(wave, *rates))


@pytest.mark.parametrize("from_rate", [22050, 44100, 48000])
def test_features_of_real_speech_agree_with_those_through_soxr(shared, tmp_path, from_rate):
    for row in open_manifest(shared / "data/english/all.tsv")[1:4]:
        stored = write_clip(tmp_path / "high.wav", through_soxr(audio.load(row.audio), 16000, from_rate), from_rate)
        lowered = through_soxr(audio.load(stored, from_rate), from_rate, 16000)
        reference = write_clip(tmp_path / "low.wav", lowered, subtype="FLOAT")
        for speed, bins in ((0.9, 74), (1.0, 80), (1.1, 80)):
            error = np.abs(audio.features(stored, speed) - audio.features(reference, speed))[:, :bins]
            assert error.mean() <= 1e-4 and error.max() <= 0.1


@pytest.mark.parametrize(
    ("from_rate", "zeros"), [(8000, 0), (11025, 0), (48000, 960), (44100, 882), (16001, 0), (192000, 0)]
)
def test_raised_rates_digital_silence_and_odd_rates_get_soxrs_very_bits(from_rate, zeros):
    wave = np.r_[noise(5001), np.zeros(zeros, np.float32), noise(3000)]
    assert np.array_equal(rate.resample(wave, from_rate, 16000), through_soxr(wave, from_rate, 16000))


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
@pytest.mark.parametrize("channels", [2, 3])
def test_channels_are_mixed_to_their_exact_mean(tmp_path, subtype, channels):
    path = write_clip(tmp_path / "clip.wav", noise(1001 * channels).reshape(-1, channels), subtype=subtype)
    each = np.stack([audio.load(path, channel=channel) for channel in range(channels)], axis=1)
    assert np.array_equal(audio.load(path), each.mean(axis=1))
