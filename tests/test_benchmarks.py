"""The benchmarks compare values before times, so a tiny run of each is a test against the peers."""

import re

import pytest
from support import ROOT, run

pytestmark = pytest.mark.slow


def results(output):
    """Each row's ratio, once it is seen to follow from the speeds that are printed under it."""
    ratios = {}
    for work, ratio, peer, table in re.findall(
        r"^(.*): ([\d.]+) times ([^;\n]*).*\n((?:  .*\n)+)", output, re.MULTILINE
    ):
        lines = re.findall(r"^  (.{40}) *([\d,]+) ", table, re.MULTILINE)
        speeds = {who.strip(): int(speed.replace(",", "")) for who, speed in lines}
        ours, theirs = speeds["polyfeed"], speeds[peer]  # both are rounded
        assert (ours - 0.5) / (theirs + 0.5) - 0.005 <= float(ratio) <= (ours + 0.5) / (theirs - 0.5) + 0.005
        ratios[work] = float(ratio)
    return ratios


def test_the_speech_benchmark_stops_at_wrong_values(shared):
    """A polyfeed whose fbank is a little off is never timed."""
    start = (
        "from polyfeed.audio.dsp import fbank; real = fbank.fast_fbank; fbank.fast_fbank = lambda *a: real(*a) + 0.5"
    )
    arguments = [shared / "data/english/all.tsv", "--clips", 1, "--repeats", 1, "--only", "fbank"]
    output = run(
        "python", "-c", f"{start}; import speech; speech.main()", *arguments, cwd=ROOT / "benchmarks", succeeds=False
    )
    assert "times lhotse" not in output and "differ" in output


def test_the_speech_benchmark_measures_every_row_and_draws_its_chart(shared, tmp_path):
    manifests = [shared / "data" / name / "all.tsv" for name in ("english", "mandarin")]
    sizes = ["--clips", 1, "--epoch-rows", 12, "--repeats", 1]
    output = run("python", ROOT / "benchmarks/speech.py", *manifests, *sizes, "--chart", tmp_path / "chart.png")
    measured = results(output)
    assert {"Fbank", "FLAC to fbank at three speeds", "Mandarin to phones", "An epoch of stage 3"} <= measured.keys()
    assert {"Decoding WAV", "Decoding FLAC"} <= measured.keys()
    assert sum("kHz" in work and "three speeds" in work for work in measured) == 4 and "decoding alone" in output
    assert all(name in output for name in ("torchaudio", "kaldi-native-fbank", "librosa", "of the arithmetic limit"))
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_gpu_benchmark_runs_on_the_cpu():
    sizes = ["--clips", 4, "--repeats", 1, "--arch", "mmspeech_tiny", "--updates", 4, "--max-tokens", 1500]
    output = run("python", ROOT / "benchmarks/gpu.py", "--device", "cpu", *sizes)
    assert len(results(output)) == 2 and len(re.findall(r"\d% waiting over \d updates", output)) == 2


def test_the_waveform_benchmark_agrees_with_fairseqs_tasks_in_every_row(shared):
    output = run(
        "python", ROOT / "benchmarks/waveform.py", shared / "data/english/all.tsv", "--rows", 8, "--repeats", 1
    )
    assert len(results(output)) == 6


def test_the_benchmark_of_shards_gets_the_same_batches_from_every_source(shared):
    sizes = ["--rows", 8, "--repeats", 1, "--kinds", "flac"]
    output = run("python", ROOT / "benchmarks/shards.py", shared / "data/english/all.tsv", *sizes)
    assert len(results(output)) == 5 and "lhotse reading its Shar" in output and "datasets streaming" in output


def test_the_benchmark_of_windows_runs():
    sizes = ["--rows", 2000, 4000, "--rows-per-epoch", 100, "--kinds", "pairs"]
    assert run("python", ROOT / "benchmarks/windows.py", *sizes).count("target") == 2
