"""The benchmarks compare values before times, so a tiny run of each is a test against the peers."""

import re

from support import ROOT, run


def test_the_speech_benchmark_measures_every_row_and_draws_its_chart(shared, tmp_path):
    manifests = [shared / "data" / name / "all.tsv" for name in ("english", "mandarin")]
    sizes = ["--clips", 1, "--epoch-rows", 12, "--repeats", 1]
    output = run("python", ROOT / "benchmarks/speech.py", *manifests, *sizes, "--chart", tmp_path / "chart.png")
    assert re.findall(r"; target ([\d.]+)", output) == ["14", "10", "10", "6", "2.4", "20", "10", "5", "1.7", "3"]
    assert all(name in output for name in ("torchaudio", "kaldi-native-fbank", "librosa", "of the arithmetic limit"))
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_gpu_benchmark_runs_on_the_cpu():
    sizes = ["--clips", 4, "--repeats", 1, "--arch", "mmspeech_tiny", "--updates", 4, "--max-tokens", 1500]
    output = run("python", ROOT / "benchmarks/gpu.py", "--device", "cpu", *sizes)
    assert "target 3" in output and len(re.findall(r"\d% waiting over \d updates", output)) == 2
