"""The loader's promises, and fairseq's own commands."""

import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from support import ROOT, assert_same, checkpoint, run

from polyfeed.errors import DataError
from polyfeed.loading.loader import Loader
from polyfeed.loading.packing import Limits
from polyfeed.loading.plan import Planner
from polyfeed.loading.stream import Mixture
from polyfeed.patches import PatchDataset
from polyfeed.patches._stream import PatchStream


def loader(dataset, training=True, **options):
    return Loader(Planner(Mixture(PatchStream(dataset), training=training), Limits(batch_size=96), 1), **options)


def test_batches_are_the_same_at_any_worker_count_and_after_a_resume(npy, tmp_path):
    dataset = PatchDataset(npy)
    whole = list(loader(dataset))
    assert_same(whole, list(loader(dataset, num_workers=2)))
    assert all(np.array_equal(batch["net_input"]["codes"], dataset[batch["id"]]) for batch in whole)
    head, tail = loader(dataset), loader(PatchDataset(shutil.copy(npy, tmp_path / "moved.npy")))
    head.skip(2)
    tail.load_state_dict(head.state_dict())
    assert_same(whole[2:], list(tail))
    for other in (PatchDataset(npy, patch_seed=1), PatchDataset(npy, max_components=5)):
        with pytest.raises(DataError, match="belongs to other data"):
            loader(other).load_state_dict(head.state_dict())


@pytest.mark.parametrize("ranks", [1, 2])
def test_evaluation_sees_every_patch_once(npy, ranks):
    valid = PatchDataset(npy, "valid", valid_share=0.5)
    batches = [batch for rank in range(ranks) for batch in loader(valid, False, rank=rank, world_size=ranks) if batch]
    assert sorted(row for batch in batches for row in batch["id"].tolist()) == list(range(200))


def test_fairseq_resumes_to_identical_weights_and_refuses_another_whitener(npy, images, tmp_path, monkeypatch):
    """Its commands run in this process, which saves their start."""
    from fairseq.checkpoint_utils import load_model_ensemble_and_task
    from fairseq_cli.train import cli_main

    flags = f"--task whitened_patches --arch patch_autoencoder --criterion sparse_reconstruction --source {npy}"
    flags += f" --user-dir {ROOT}/fairseq_user_dir --optimizer adam --lr 0.01 --batch-size 96 --num-workers 0 --cpu"
    for name, more in {
        "whole": "--save-interval-updates 3",
        "parts": f"--restore-file {tmp_path}/whole/checkpoint_1_3.pt",
    }.items():
        monkeypatch.setattr(sys, "argv", f"train {flags} --save-dir {tmp_path / name} --max-update 5 {more}".split())
        cli_main()
    assert_same(checkpoint(tmp_path / "whole")["model"], checkpoint(tmp_path / "parts")["model"])

    np.save(npy, images[::-1])
    saved = [str(tmp_path / "whole/checkpoint_last.pt")]
    with pytest.raises(DataError, match="trained with another whitener"):
        load_model_ensemble_and_task(saved)
    (model,), _, task = load_model_ensemble_and_task(saved, {"whitener": str(tmp_path / "whole/whitener.npz")})
    first = task.whitener.unwhiten(model.filters.detach(), add_mean=False)[0]
    drawn = np.array(Image.open(tmp_path / "whole/filters.png"))[2:34:4, 2:34:4]
    np.testing.assert_allclose(drawn, 127.5 * (1 + first / np.abs(first).max()), atol=1)


def test_the_example_learns_sparse_codes(tmp_path):
    flags = "--max-update 100 --total-num-update 100 --warmup-updates 5 --batch-size 256 --lr 0.05"
    last = run(ROOT / "examples/patches/run.sh", tmp_path, TRAIN_FLAGS=flags).splitlines()[-1]
    error, of_mean, active = map(float, re.findall(r"\d+\.?\d*", last))
    assert error < 0.2 * of_mean and active < 144 / 2
    assert (tmp_path / "whitening.png").exists() and (tmp_path / "model/filters.png").exists()
