import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import noise, run, torchaudio_fbank

from polyfeed import audio
from polyfeed.audio.dsp.kaldi_options import FbankOptions
from polyfeed.audio.dsp.numpy_fbank import plain_fbank
from polyfeed.audio.kernels.log_mel import fast_fbank, supports


def assert_within(ours, theirs, mean, largest=0.1):
    assert ours.shape == tuple(theirs.shape)
    error = np.abs(ours - np.asarray(theirs))
    assert error.mean() <= mean and error.max() <= largest, (error.mean(), error.max())


def test_real_speech_agrees_with_torchaudio(shared):
    waves = [audio.load(path) for path in sorted((shared / "data/english/audio").iterdir())]
    assert len(waves) == 108
    ours, theirs = (np.concatenate([extract(wave) for wave in waves]) for extract in (audio.fbank, torchaudio_fbank))
    assert ours.dtype == np.float32
    assert_within(ours, theirs, mean=2e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test", {"num_mel_bins": 23}),
        ("test-40", {"num_mel_bins": 40}),
        ("test-40-no-snip-edges", {"num_mel_bins": 40, "snip_edges": False}),
        ("test-with-energy", {"num_mel_bins": 23, "use_energy": True}),
        ("test-htk", {"num_mel_bins": 23, "use_energy": True, "htk_compat": True}),
    ],
)
def test_agrees_with_kaldi_itself(shared, name, options):
    folder = shared / "data/kaldi_fbank"
    kaldi = np.loadtxt((folder / f"{name}.txt").read_text().replace("]", "").splitlines()[1:])
    assert_within(audio.fbank(audio.load(folder / "test.wav"), **options), kaldi, mean=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"num_mel_bins": 128, "window_type": "hanning", "htk_compat": True},
        {"sample_frequency": 8000, "num_mel_bins": 40},
        {"sample_frequency": 22050},
        {"sample_frequency": 44100},
        {"sample_frequency": 48000, "frame_length": 50},
        {"window_type": "hamming", "preemphasis_coefficient": 0},
        {"window_type": "blackman", "blackman_coeff": 0.4},
        {"window_type": "rectangular", "remove_dc_offset": False, "frame_length": 32},
        {"frame_length": 20.1, "frame_shift": 7.3},
        {"frame_length": 10, "frame_shift": 25, "num_mel_bins": 10, "snip_edges": False},
        {"low_freq": 100, "high_freq": -400, "subtract_mean": True},
        {"vtln_warp": 0.9},
        {"vtln_warp": 1.15},
        {"round_to_power_of_two": False},
        {"use_power": False},
        {"use_energy": True, "raw_energy": False, "energy_floor": 0},
        {"snip_edges": False},
    ],
    ids=str,
)
def test_options_mean_what_they_mean_in_torchaudio(options):
    wave = noise(20011) + 0.05
    assert_within(audio.fbank(wave, **options), torchaudio_fbank(wave, **options), mean=5e-5, largest=0.02)


def test_without_the_logarithm():
    wave = noise(4000)
    expected = torchaudio_fbank(wave, use_log_fbank=False)
    np.testing.assert_allclose(audio.fbank(wave, use_log_fbank=False), expected, rtol=2e-3)


def test_dither_has_the_asked_level_and_repeats():
    silence = np.zeros(64000, np.float32)
    torch.manual_seed(0)
    ours = audio.fbank(silence, dither=2.0)
    assert ours.mean() == pytest.approx(torchaudio_fbank(silence, dither=2.0).mean().item(), abs=0.05)
    assert np.array_equal(ours, audio.fbank(silence, dither=2.0))


@given(
    extra=st.integers(0, 3000),
    rate=st.sampled_from([8000, 11025, 16000, 32000]),
    length=st.floats(4, 40),
    shift=st.floats(1, 30),
    bins=st.integers(1, 90),
    remove_dc=st.booleans(),
)
def test_kernel_agrees_with_plain_numpy_and_stays_inside_its_input(extra, rate, length, shift, bins, remove_dc):
    options = FbankOptions(rate, bins, length, shift, remove_dc_offset=remove_dc)
    assert supports(options)
    fenced = np.full(options.window_size + extra + 128, np.nan, np.float32)
    wave = fenced[64:-64]
    wave[:] = noise(len(wave), extra)
    assert_within(fast_fbank(wave, 32768.0, options), plain_fbank(wave, 32768.0, options), mean=1e-4)


@pytest.mark.parametrize(("samples", "frames"), [(0, 0), (399, 0), (400, 1), (559, 1), (560, 2), (1520, 8), (1680, 9)])
def test_frame_counts(samples, frames):
    assert audio.fbank(noise(samples)).shape == (frames, 80)


@pytest.mark.parametrize("level", [0.0, 0.3, -1.0])
def test_silence_and_constants_give_the_floor(level):
    features = audio.fbank(np.full(3000, level, np.float32))
    np.testing.assert_allclose(features, np.log(np.finfo(np.float32).eps), atol=1e-5)


def test_an_offset_costs_no_precision():
    quiet = np.round(noise(16000, level=30)) / 32768
    assert_within(audio.fbank(quiet + 0.5), torchaudio_fbank(quiet.astype(np.float64)), mean=5e-5, largest=0.01)


@pytest.mark.parametrize("options", [{}, {"frame_shift": 100}, {"snip_edges": False}, {"dither": 1.0}], ids=str)
@pytest.mark.parametrize(("sample", "message"), [(np.nan, "NaN"), (-np.inf, "NaN"), (-3.0, "reaches 3;")])
def test_a_bad_sample_is_found_also_where_no_frame_lies(options, sample, message):
    for length, place in ((100, 99), (5003, 0), (5003, 1000), (5003, 5002), (40_000, 20_000)):
        wave = noise(length)
        wave[place] = sample
        with pytest.raises(ValueError, match=message):
            audio.fbank(wave, **options)


def test_layouts_and_types():
    integers = (noise(2000) * 32768).astype(np.int16)
    wave = integers / np.float32(32768)
    read_only = wave.copy()
    read_only.flags.writeable = False
    strided = np.repeat(wave, 2)[::2]
    for same in (integers, wave[None], wave[:, None], wave.astype(np.float64), torch.tensor(wave), strided, read_only):
        assert np.array_equal(audio.fbank(same), audio.fbank(wave))
    assert np.array_equal(audio.fbank(np.stack([0 * wave, wave]), channel=1), audio.fbank(wave))


@pytest.mark.parametrize(
    ("wave", "options", "message"),
    [
        (np.zeros((2000, 2)), {}, r"mono.*\(2000, 2\)"),
        (np.zeros(2000, np.int32), {}, "int32"),
        (np.r_[np.zeros(900), np.nan, np.zeros(900)], {}, "NaN"),
        (np.r_[np.zeros(900), np.inf, np.zeros(900)], {"use_energy": True}, "infinite"),
        (np.zeros(2000), {"window_type": "hann"}, "'hann'"),
        (np.zeros(2000), {"high_freq": 9000}, "9000"),
        (np.zeros(2000), {"frame_shift": 0}, "frame_shift=0"),
        (np.zeros(2000), {"sample_rate": 8000, "sample_frequency": 22050}, "contradicts"),
    ],
)
def test_bad_arguments_are_quoted(wave, options, message):
    with pytest.raises(ValueError, match=message):
        audio.fbank(wave, **options)


@pytest.mark.slow
def test_kernels_compile_for_a_plain_cpu_and_with_nowhere_to_cache(tmp_path):
    np.save(tmp_path / "wave.npy", wave := noise(5000))
    script = """
import numpy as np
from numba.core import caching
caching.CacheImpl._locator_classes = []  # as in a read-only install with no home
from polyfeed import audio
np.save("out.npy", audio.fbank(audio.change_speed(np.load("wave.npy"), 1.1)))
"""
    run("python", "-c", script, cwd=tmp_path, NUMBA_CPU_NAME="generic")
    assert_within(np.load(tmp_path / "out.npy"), audio.fbank(audio.change_speed(wave, 1.1)), mean=2e-5, largest=0.01)
