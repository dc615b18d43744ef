"""check and show under --grouped-shuffling, --num-batch-buckets and the further limits."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import SMALL_MODEL, assert_same, run

pytestmark = pytest.mark.slow


def test_check_and_show_replay_the_plan_that_training_had(corpus, tmp_path, show, check, monkeypatch):
    monkeypatch.setattr("polyfeed.inspection.check.epoch._MOST_SIMULATED_PASSES", 2)
    flags = ["--task", "unify_speech_text_task", *corpus.flags, *SMALL_MODEL, "--train-stage", 3, "--batch-size", 7]
    flags += ["--max-tokens", 550, "--quadratic-length", 20, "--max-target-tokens", 18, "--num-batch-buckets", 4]
    flags += ["--grouped-shuffling", "--num-workers", 0, "--disable-validation", "--save-dir", tmp_path]
    run("fairseq-train", *flags, "--user-dir", Path(__file__).with_name("recording"), "--max-epoch", 2)
    records = torch.load(tmp_path / "rank0.record", weights_only=False)
    samples = [[batch for batch in record["samples"][0] if batch] for record in records.values()]
    for update, source in [(len(samples), ["fairseq-train", *flags]), (2, [tmp_path / "checkpoint_last.pt"])]:
        assert_same(show("--update", update, *source).batches, samples[update - 1])

    report = check("fairseq-train", *flags, "--distributed-world-size", 2)
    epoch = report["epoch"]
    steps = [record["samples"][0] for record in records.values()]
    first = steps[: epoch["steps"]]
    pairs = [pair["net_input"] for pair, _ in first if pair]
    assert epoch["streams"]["pair"]["shapes"] == len({each["fbank"].shape for each in pairs})
    content, room = (
        sum(each["fbank_length"].sum() for each in pairs),
        sum(each["fbank"][..., 0].numel() for each in pairs),
    )
    assert epoch["streams"]["pair"]["padding_share"] == pytest.approx(float(1 - content / room))
    assert report["manifests"][0]["warnings"]["dropped"] == 48 - epoch["streams"]["pair"]["rows"] > 0

    def cost(batch, name):
        rows, length = batch["net_input"][name].shape[:2] if batch else (0, 0)
        return rows * (length + length**2 // 20)

    costs = [cost(pair, "fbank") + cost(text, "phone_items") for pair, text in steps]
    rounds = np.reshape(costs + costs[: len(costs) % 2], (-1, 2))
    assert epoch["waiting_share"] == {"2": pytest.approx(1 - rounds.mean() / rounds.max(axis=1).mean())}
