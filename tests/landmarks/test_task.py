"""Through fairseq's own commands. They run in a fork of this process, which saves most of their start-up."""

import gc
import importlib
import json
import logging
import multiprocessing
import os
import re
import runpy
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from landmarks.helpers import assert_close, clip, examples_of, loader, write_kaggle
from support import ROOT, assert_same, checkpoint, logged, run

from fairseq_user_dir.landmarks.criterion import FingerspellingLoss, FingerspellingLossConfig
from fairseq_user_dir.landmarks.model import FingerspellingModel, FingerspellingModelConfig
from fairseq_user_dir.landmarks.scorer import PhraseScorer
from fairseq_user_dir.landmarks.task import FingerspellingConfig, FingerspellingTask
from polyfeed.errors import DataError
from polyfeed.landmarks._table import read_table

V1 = ROOT / "tests/landmarks/v1"  # written once: never remake it
PHRASES = ["a", "b", "ab", "ba", "a b", "b-a"]


@pytest.fixture
def fairseq(tmp_path):
    def command(name, *flags, cwd="."):
        main, log = importlib.import_module(f"fairseq_cli.{name}").cli_main, tmp_path / "log"
        importlib.import_module("torch._dynamo")  # every optimiser does, and it is slow

        def child():
            gc.disable()  # a collection would make the fork copy the whole heap
            os.chdir(cwd)
            sys.argv = [f"fairseq-{name}", *map(str, flags)]
            sys.stdout = sys.stderr = log.open("w")
            logging.basicConfig(format="| %(name)s | %(message)s", level="INFO", stream=sys.stdout, force=True)
            main()

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0, log.read_text()[-4000:]
        return log.read_text()

    return command


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each character is one pose, held for four frames."""
    clips = [np.concatenate([clip(1, ord(letter)).repeat(4, axis=0) for letter in phrase]) for phrase in PHRASES]
    return write_kaggle(tmp_path_factory.mktemp("spelling"), clips * 4, PHRASES * 4).parent


def task_for(data, **settings):
    flags = {"train_subset": "train", "valid_subset": "valid"} | settings
    return FingerspellingTask(FingerspellingConfig(data=str(data), **flags))


class Example:
    """examples/landmarks/run.sh, whose commands are noted for the test to run, and print what NAME.out holds."""

    def __init__(self, folder, *arguments, **environment):
        noting = 'note() { printf "%s\\n" "${@:2}" > "$NOTES/$1.flags"; touch "$NOTES/$1.out"; cat "$NOTES/$1.out"; }'
        commands = [f'{name}() {{ note {name} "$@"; }}' for name in ("python", "fairseq-train", "fairseq-generate")]
        (folder / "commands.sh").write_text("\n".join([noting, *commands]))
        self.folder, self.arguments = folder, [ROOT / "examples/landmarks/run.sh", folder / "my run", *arguments]
        self.environment = environment | {"BASH_ENV": str(folder / "commands.sh"), "NOTES": str(folder)}

    def output(self):
        return run(*self.arguments, **self.environment)

    def flags(self, command):
        self.output()
        return (self.folder / f"{command}.flags").read_text().splitlines()


def test_the_example_learns_resumes_to_the_same_weights_and_decodes(fairseq, data, tmp_path):
    brief = "--embed-dim 32 --encoder-layers 1 --batch-size 12 --flip 0 --affine 0 --concat 0 --resample 0.1 --cpu"
    brief += " --lr 0.01 --warmup-updates 5 --max-update 70 --total-num-update 90 --save-interval-updates 67"
    example = Example(tmp_path, data, TRAIN_FLAGS=f"{brief} --log-format json", DECODE_FLAGS="--flip 1 --concat 1")
    train, saved = example.flags("fairseq-train"), tmp_path / "my run/model"
    assert logged(fairseq("train", *train), "train.csv")[-1]["cer"] == 0

    midway = ["--restore-file", saved / "checkpoint_34_67.pt", "--num-workers", 1, "--save-dir", tmp_path / "resumed"]
    fairseq("train", *train, *midway)
    assert_same(checkpoint(saved)["model"], checkpoint(tmp_path / "resumed")["model"])

    # Decoding is not told of --use-speed, and must not augment even the training split.
    output = fairseq("generate", *example.flags("fairseq-generate"), "--gen-subset", "train")
    decoded = sorted((int(number), text) for number, text in re.findall(r"^D-(\d+)\t\S+\t(.*)", output, re.M))
    assert decoded == list(enumerate(PHRASES * 4, 100))
    (tmp_path / "fairseq-generate.out").write_text(output)
    assert example.output().endswith("on the training clips:\nCER 0.00% (0 edits in 48 characters)\n")


def test_without_data_the_example_makes_splits_that_share_no_signer(tmp_path, monkeypatch):
    example = Example(tmp_path, PHRASES="40")
    monkeypatch.setattr(sys, "argv", example.flags("python"))
    runpy.run_path(sys.argv[0], run_name="__main__")
    folder = Path(example.flags("fairseq-train")[0])
    assert "valid.csv" in example.flags("fairseq-train")
    assert "test.csv" in example.flags("fairseq-generate")
    tables = [folder / f"{split}.csv" for split in ("train", "valid", "test")]
    assert [len(examples_of(loader(table))) for table in tables] == [40, 2, 2]
    signers = [{row.participant for row in read_table(str(table))[0]} for table in tables]
    assert sum(map(len, signers)) == len(set.union(*signers)) == 4


def test_a_version_1_run_resumes_mid_epoch_as_it_would_have_gone_on(fairseq, tmp_path):
    flags = [*(V1 / "train.flags").read_text().split(), "--restore-file", "checkpoint.pt", "--save-dir", tmp_path]
    updates = logged(fairseq("train", *flags, "--max-update", 10, "--no-save", cwd=V1), "train_inner")
    for update, recorded in zip(updates, json.loads((V1 / "later_updates.json").read_text()), strict=True):
        assert {name: update[name] for name in recorded} == pytest.approx(recorded, abs=0.005)


def test_a_checkpoint_gives_its_settings_and_refuses_other_features_or_characters(tmp_path):
    state, task = checkpoint(V1 / "checkpoint.pt")["task_state"], task_for(V1, max_source_length=5)
    task.load_state_dict(state)
    assert (task.feature_width, task.settings.valid_fold, task.settings.max_source_length) == (472, 1, 5)
    with pytest.raises(DataError, match="trained without --use-speed"):
        task_for(V1, use_speed=True).load_state_dict(state)
    with pytest.raises(DataError, match="format version 2, which needs a newer polyfeed"):
        task.load_state_dict(state | {"version": 2})
    (tmp_path / "character_to_prediction_index.json").write_text('{"a": 0}')
    with pytest.raises(DataError, match="another character table"):
        task_for(tmp_path).load_state_dict(state)


def test_a_split_that_cannot_be_read_says_what_to_do(data):
    with pytest.raises(DataError, match=r"has no valid\.csv.*--valid-fold"):
        task_for(data).load_dataset("valid")
    with pytest.raises(DataError, match=r"--valid-subset train\.csv"):
        task_for(data, valid_subset="train").load_dataset("train")
    with pytest.raises(DataError, match="not a folder"):
        task_for(data / "train.csv")


def test_padding_changes_no_loss_and_stepwise_decoding_gives_the_same_logits(data):
    def batches(size, **settings):
        task = task_for(data, **settings)
        task.load_dataset("train.csv")
        return task, list(task.get_batch_iterator(task.dataset("train.csv"), max_sentences=size).next_epoch_itr())

    (task, alone), (_, (together,)) = batches(1), batches(24, padding="fixed", max_source_length=15)
    torch.manual_seed(0)
    model = FingerspellingModel.build_model(FingerspellingModelConfig(embed_dim=16), task).eval()
    criterion = FingerspellingLoss(FingerspellingLossConfig(), task)
    with torch.no_grad():
        loss, size, _ = criterion(model, together)
        assert loss.item() == pytest.approx(sum(criterion(model, sample)[0].item() for sample in alone), rel=1e-5)
        assert size == 4 * sum(len(phrase) + 1 for phrase in PHRASES)

        logits, encoded = model(**together["net_input"])
        tokens, state = together["net_input"]["prev_output_tokens"], {}
        steps = torch.cat([model.decoder(tokens[:, :end], encoded, state)[0] for end in range(1, 5)], dim=1)
    assert_close(steps[..., :60], logits[:, :4, :60])
    assert steps[..., 60:].isneginf().all()


def test_spaces_and_punctuation_count_as_characters():
    scorer = PhraseScorer(Namespace())
    scorer.add_string("3 creek", "3creak")
    scorer.add_string("a-b", "a b")
    assert scorer.result_string() == "CER 30.00% (3 edits in 10 characters)"
