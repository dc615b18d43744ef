"""What else users run on a GPU: features from the workers, a resume, and the recipes of the other modalities."""

import re
import sys

import pytest
import torch
from support import PLUGIN, ROOT, assert_same, logged, run, train, write_rows

from polyfeed.audio.device.module import _fused_class
from polyfeed.cli.support.probes import probes
from polyfeed.manifest import open_manifest

pytestmark = pytest.mark.gpu


def test_triton_is_used_and_without_it_plain_torch_says_so(monkeypatch, caplog):
    assert _fused_class(torch.device("cuda:0")) is not None and probes()["device front end"]().text.startswith("Triton")
    monkeypatch.setitem(sys.modules, "polyfeed.audio.device.fused", None)
    assert _fused_class.__wrapped__(torch.device("cuda:0")) is None and "Triton does not work" in caplog.text
    assert probes()["device front end"]().text.startswith("plain torch: ModuleNotFoundError")


def test_the_plain_loop_runs_under_nccl(corpus, tmp_path):
    torchrun = ["torchrun", "--standalone", "--local-addr", "127.0.0.1", ROOT / "examples/plain_pytorch/train.py"]
    paths = [corpus.folder / "prepared", corpus.folder / "valid.tsv", tmp_path]
    first, *_, last = re.findall(r"validation loss (\S+)", run(*torchrun, *paths, "--updates", 60, "--save-every", 10))
    assert float(last) < float(first) and torch.load(tmp_path / "last.pt")["model"]["output.bias"].is_cuda


def test_batches_arrive_pinned_and_unchanged(corpus):
    torch.cuda.init()
    for ours, plain in zip(corpus.loader(num_workers=2), corpus.loader(), strict=True):
        assert ours[2]["net_input"]["fbank"].is_pinned()
        assert_same(ours, plain)


def test_a_resumed_run_follows_the_whole_one_and_decodes(corpus, tmp_path):
    """CUDA's backward passes do not repeat bit for bit, so the losses are only close."""
    flags = ["--batch-size", 8, "--num-workers", 2, "--distributed-world-size", 1, "--disable-validation"]
    whole = train(corpus, tmp_path / "whole", *flags, "--max-update", 9, device="cuda")
    parts = "".join(train(corpus, tmp_path, *flags, "--max-update", end, device="cuda") for end in (4, 9))
    for ours, theirs in zip(logged(parts, "train_inner"), logged(whole, "train_inner"), strict=True):
        assert ours["wpb"] == theirs["wpb"] and ours["loss"] == pytest.approx(theirs["loss"], abs=0.01)
    decode = ["--path", tmp_path / "checkpoint_last.pt", "--valid-data", corpus.folder / "valid.tsv", "--max-len-b", 4]
    assert run("fairseq-generate", *PLUGIN, *decode, "--batch-size", 3, "--fp16").count("\nH-") == 5


@pytest.mark.parametrize(
    ("recipe", "last_line"),
    [("landmarks", r"CER \d"), ("segmentation", r"\d\.\d"), ("patches", r"validation error \d")],
)
def test_the_other_modalities_train_in_half_precision(tmp_path, recipe, last_line):
    brief = "--max-update 30 --fp16 --fp16-init-scale 1 --num-workers 2 --log-interval 10"
    output = run(ROOT / f"examples/{recipe}/run.sh", tmp_path, TRAIN_FLAGS=brief, PHRASES="100", DECODE_FLAGS="--fp16")
    losses = [float(loss) for loss in re.findall(r"\| train_inner \|.* loss=([^,]+),", output)]
    assert "gb_free" in output and losses[-1] < losses[0] and re.search(last_line, output.splitlines()[-1])


def test_the_waveform_recipes_train_in_half_precision(tmp_path):
    """HuBERT's makes its second labels on the GPU too."""
    data = tmp_path / "data"
    data.mkdir()
    for name, count in (("train", 200), ("test", 20)):
        rows = open_manifest(ROOT / f"examples/demo/corpus/{name}.tsv")[:count]
        cells = [(row.id, row.audio, row.text, number % 20) for number, row in enumerate(rows)]
        write_rows(data / f"{name}.tsv", [("id", "path", "text", "speaker"), *cells])
    brief = "--max-update 40 --warmup-updates 5 --fp16 --fp16-init-scale 1 --num-workers 2 --log-interval 10"
    for recipe, given in (("wav2vec2", data / "train.tsv"), ("hubert", data)):
        output = run(ROOT / f"examples/{recipe}/run.sh", given, tmp_path / recipe, TRAIN_FLAGS=brief)
        losses = [float(loss) for loss in re.findall(r"\| train_inner \|.*? loss=([^,]+),", output)]
        assert "gb_free" in output and losses[3] < losses[0]
    assert re.fullmatch(r"WER \d+\.\d%", output.splitlines()[-1])


def test_buckets_train_after_a_trial_of_the_costliest_steps(corpus, tmp_path):
    flags = ["--max-tokens", 600, "--num-batch-buckets", 3, "--try-costliest-first", "--device-front-end", "--bf16"]
    flags += ["--max-update", 6, "--distributed-world-size", 1]
    output = train(corpus, tmp_path, *flags, device="cuda")
    assert re.search(r"the costliest steps take \d.* GiB", output) and len(logged(output, "train_inner")) == 6
