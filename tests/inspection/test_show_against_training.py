"""show gives the batches that fairseq-train's trainer really got."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import BIN, SMALL_MODEL, assert_same, polyfeed, run, write_rows

pytestmark = pytest.mark.slow

COMMON = ["--num-workers", 0, "--disable-validation", "--distributed-backend", "gloo", "--save-interval-updates", 1]
COMMON += ["--user-dir", Path(__file__).with_name("recording")]


class Runs:
    def __init__(self, folder, corpus):
        self.folder = folder
        speech = ["--task", "unify_speech_text_task", *corpus.flags, *SMALL_MODEL, *COMMON]
        speech += ["--max-tokens", 500, "--audio-mask-length", 2, "--seed", 5, "--pretrain-seed", 3]
        self.two_ranks = [*speech, "--update-freq", "3,2", "--dropout", 0, "--ddp-backend", "legacy_ddp"]
        resumed = [*speech, "--update-freq", 2, "--restore-file", self.checkpoint("two", "_1_1")]
        for split in ("train", "valid"):
            write_rows(folder / f"{split}.tsv", [row[:2] for row in corpus.rows(split)])
        self.masked = [
            *(folder, "--task", "masked_audio_pretraining", *COMMON),
            *("--target-length", 48, "--num-mel-bins", 32, "--cell-frames", 4, "--cell-bins", 8, "--mask-length", 2),
            *("--clone-batch", 2, "--arch", "masked_audio_tiny", "--embed-dim", 8, "--encoder-layers", 1, "--cpu"),
            *("--criterion", "masked_reconstruction", "--optimizer", "adam", "--lr", 0.01, "--batch-size", 7),
            *("--update-freq", 2, "--skip-remainder-batch"),
        ]
        torchrun = ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
        run(*torchrun, BIN / "fairseq-train", *self.two_ranks, "--max-update", 5, "--save-dir", folder / "two")
        run("fairseq-train", *resumed, "--max-update", 5, "--save-dir", folder / "resumed")
        run("fairseq-train", *self.masked, "--max-update", 6, "--save-dir", folder / "masked", DISCARDED="5")

    def checkpoint(self, name, suffix):
        return self.folder / name / f"checkpoint{suffix}.pt"

    def recorded(self, name, rank=0):
        return torch.load(self.folder / name / f"rank{rank}.record", weights_only=False)


def batches_of(record):
    samples = [sample if isinstance(sample, tuple) else [sample] for sample in record["samples"]]
    return [batch for sample in samples for batch in sample if batch]


def assert_shows(page, record):
    batches = batches_of(record)
    assert_same(page.batches, batches)
    ids = [[heading.text for heading in section.find("h3")] for section in page.find("section")]
    assert ids == [batch["id"].tolist() for batch in batches]


def assert_span_masks(page, masks):
    """The sections that have any drawn, against the model's."""
    sections = [section for section in page.find("section") if section.find("img", "model")]
    for section, mask in zip(sections, masks, strict=True):
        for picture, row in zip(section.find("img", "model"), mask.numpy(), strict=True):
            drawn = picture.mask()[:, 0]
            assert drawn.any() and np.array_equal(drawn, row.repeat(4)[: len(drawn)])


def doubts(page):
    return " ".join(doubt.text for doubt in page.find("p", "doubt"))


def test_every_kind_of_run(tmp_path, corpus, show, capsys, monkeypatch):
    """One test, so that parallel workers do not each train."""
    from fairseq.trainer import Trainer

    # show imports the pasted command's user dir into this process, and that replaces the trainer's step.
    monkeypatch.setattr(Trainer, "train_step", Trainer.train_step)
    runs = Runs(tmp_path, corpus)
    from_flags_on_two_ranks(runs, show)
    from_checkpoints(runs, show)
    after_a_resume_on_other_ranks(runs, show)
    masked_audio_with_a_discarded_update(runs, show)
    other_data_is_refused(runs, corpus, capsys)


def from_flags_on_two_ranks(runs, show):
    command = ["torchrun", "--nproc-per-node", 2, "/usr/bin/fairseq-train", *runs.two_ranks]
    # The first epoch ends on a short update, in which the second rank reads from the next pass.
    assert [len(record["samples"]) for record in runs.recorded("two").values()] == [3, 1, 2, 1, 2]
    for rank, update in [(0, 1), (1, 1), (0, 2), (1, 2), (0, 3), (1, 4), (1, 5)]:
        page, record = show("--update", update, "--rank", rank, *command), runs.recorded("two", rank)[update]
        assert_shows(page, record)
        assert_span_masks(page, record["masks"])
        assert not doubts(page)
        assert ("step 1 of pass 2" in page.text) == ((rank, update) == (1, 2))


def from_checkpoints(runs, show):
    last, first_epoch = runs.checkpoint("two", "_last"), runs.checkpoint("two", "1")
    for checkpoint, update in [(last, 2), (last, 5), (runs.checkpoint("two", "_1_1"), 4), (first_epoch, 3)]:
        page, record = show(checkpoint, "--update", update, "--rank", 1), runs.recorded("two", 1)[update]
        assert_shows(page, record)
        assert_span_masks(page, record["masks"])
        assert not doubts(page)
    state = torch.load(last, weights_only=False)
    state["optimizer_history"].insert(0, {"num_updates": 1})  # as a resume leaves it
    torch.save(state, runs.folder / "resumed.pt")
    assert "loaded a checkpoint of update 1" in doubts(show(runs.folder / "resumed.pt", "--update", 2))


def after_a_resume_on_other_ranks(runs, show):
    records, last = runs.recorded("resumed"), runs.checkpoint("resumed", "_last")
    changes = ["--distributed-world-size", 1, "--update-freq", 2, "--dropout", 0.1]
    for update in (2, 4):
        page = show(runs.checkpoint("two", "_1_1"), "--update", update, *changes)
        assert_shows(page, records[update])
        # Dropout's draws come between the first batch's masks and all others.
        assert_span_masks(page, records[update]["masks"][:1])
        assert "dropout drew from the same generator" in page.text
    for update in (2, 5):
        page = show(last, "--update", update)
        assert_shows(page, records[update])
        assert "not where an unbroken run would be" in doubts(page)
    assert_shows(show(last, "--update", 1, "--distributed-world-size", 2, "--update-freq", 3), runs.recorded("two")[1])


def masked_audio_with_a_discarded_update(runs, show):
    records, last = runs.recorded("masked"), runs.checkpoint("masked", "_last")
    for update, overflows in [(3, 0), (4, 0), (6, 1)]:
        assert_shows(show(*runs.masked, "--update", update, "--overflows", overflows), records[update])
    for update, overflows in [(6, 0), (5, 0), (2, 1)]:
        page = show(last, runs.folder, "--update", update, "--overflows", overflows)
        assert_shows(page, records[update])

    inputs = records[2]["samples"][0]["net_input"]
    for place, article in enumerate(page.find("section")[0].find("article")):
        steps = int((~inputs["padding_mask"][place]).sum()) // 4
        drawn = [picture.mask() for kind in ("model", "clone") for picture in article.find("img", kind)]
        assert np.array_equal(drawn, inputs["precomputed_mask"].view(-1, 2, 12, 4)[place, :, :steps])


def other_data_is_refused(runs, corpus, capsys):
    def refusal(*flags):
        capsys.readouterr()
        last, out = runs.checkpoint("two", "_last"), runs.folder / "refused.html"
        assert polyfeed("show", last, "--update", 2, "--out", out, *flags) == 1 and not out.exists()
        return capsys.readouterr().err

    assert "belongs to other data or settings: data was" in refusal("--text-data", corpus.folder / "valid.tsv")
    assert "--rank must be below --distributed-world-size 2" in refusal("--rank", 2)
    vocabulary = shutil.copytree(corpus.folder / "prepared", runs.folder / "vocabulary")
    with open(vocabulary / "dict.txt", "a") as file:
        file.write("one-more 1\n")
    assert "another vocabulary" in refusal("--bpe-dir", vocabulary)
