"""What users stored with a release opens in every later one. The fixtures were written once: never remake them."""

import json

import pytest
from support import FIXTURES, ROOT, logged, polyfeed, run

from polyfeed.errors import DataError
from polyfeed.speech.codebook import Codebook

V1 = FIXTURES / "v1"
RUNS = [V1, *(FIXTURES / f"v1_{name}" for name in ("masked_audio", "segmentation", "patch_run"))]


@pytest.mark.parametrize("folder", [*RUNS, ROOT / "tests/landmarks/v1"], ids=lambda folder: "/".join(folder.parts[-2:]))
def test_a_version_1_run_resumes_mid_epoch_as_it_would_have_gone_on(tmp_path, folder):
    """This reads its checkpoint, position and prepared files, and makes the same batches and draws."""
    flags = [*(folder / "train.flags").read_text().split(), "--restore-file", "checkpoint.pt", "--save-dir", tmp_path]
    start = {"WARM_START": ""} if folder == V1 else {}  # one run starts as a user's does
    updates = logged(run("fairseq-train", *flags, "--max-update", 10, cwd=folder, **start), "train_inner")
    for update, recorded in zip(updates, json.loads((folder / "later_updates.json").read_text()), strict=True):
        assert {name: update[name] for name in recorded} == pytest.approx(recorded, abs=0.005)


def test_a_version_1_codebook_gives_its_codes(tmp_path):
    flags = ["--audio-data", ROOT / "examples/demo/corpus/valid.tsv", "--out", tmp_path / "audio_codes.tsv"]
    assert polyfeed("codes", "--codebook", V1 / "codebook.npz", *flags) == 0
    now, then = ((folder / "audio_codes.tsv").read_text().splitlines() for folder in (tmp_path, V1))
    assert [line.split("\t")[::2] for line in now] == [line.split("\t")[::2] for line in then]


def test_a_damaged_codebook_is_named(tmp_path):
    (tmp_path / "codebook.npz").write_bytes((V1 / "codebook.npz").read_bytes()[:500])
    with pytest.raises(DataError, match=r"codebook\.npz: damaged"):
        Codebook.load(tmp_path / "codebook.npz")
