"""--try-costliest-first, --grouped-shuffling and the further limits, through fairseq-train."""

import json
import re

import pytest
import torch
from in_process import V1, train_as_recorded
from support import assert_same, checkpoint, logged, set_up_task, train

from fairseq_user_dir import attention
from polyfeed.errors import DataError

TIMES = {"wps", "ups", "wall", "train_wall", "data_wait"}


@pytest.mark.slow
def test_trying_the_costliest_steps_changes_nothing_on_two_ranks_in_half_precision(corpus, tmp_path):
    flags = ["--max-tokens", 600, "--quadratic-length", 200, "--max-target-tokens", 60, "--grouped-shuffling"]
    flags += ["--num-batch-buckets", 4, "--bf16", "--max-update", 3, "--num-workers", 0, "--disable-validation"]
    runs = {"plain": [], "tried": ["--try-costliest-first"]}
    outputs = [train(corpus, tmp_path / name, *flags, *more, ranks=2) for name, more in runs.items()]
    assert ["costliest steps fits (audio: " in output for output in outputs] == [False, True]
    plain, tried = (checkpoint(tmp_path / name) for name in runs)
    for part in ("model", "last_optimizer_state"):
        assert_same(plain[part], tried[part])
    assert plain["extra_state"]["train_iterator"] == tried["extra_state"]["train_iterator"]
    updates = (map(json.loads, re.findall(r"\| train_inner \| (.*)", output)) for output in outputs)
    logs = [[{name: update[name] for name in update.keys() - TIMES} for update in each] for each in updates]
    assert logs[0] == logs[1] and len(logs[0]) == 3


class Stateful(torch.nn.Module):
    """It draws from a generator, keeps statistics and counts, and has room for so many frames."""

    def __init__(self, room):
        super().__init__()
        self.norm, self.room, self.updates = torch.nn.BatchNorm1d(80), room, 0

    def set_num_updates(self, updates):
        self.updates = updates

    def forward(self, sample):
        frames = sample[0]["net_input"]["fbank"].flatten(0, 1)
        if len(frames) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return torch.nn.functional.dropout(self.norm(frames)).square().sum()


class Loss(torch.nn.Module):
    def forward(self, model, sample):
        return model(sample), 1, {}


def test_a_model_keeps_its_state_and_one_without_room_is_told_the_batch_and_the_flags(corpus, monkeypatch):
    task, _ = set_up_task(*corpus.flags, "--train-stage", 3, "--try-costliest-first", "--disable-validation")
    monkeypatch.setattr("fairseq.tasks.FairseqTask.build_criterion", lambda *_: Loss())
    task.build_criterion(None)
    task.load_dataset("train")

    def begin(model):
        loader = task.get_batch_iterator(task.dataset("train"), max_sentences=8, disable_iterator_cache=True).loader
        task.begin_epoch(1, model)
        return loader

    model, generator = Stateful(room=10**6), torch.get_rng_state()
    most = max(pairs["net_input"]["fbank"][..., 0].numel() for pairs, _ in begin(model))
    assert_same(model.state_dict(), Stateful(0).state_dict())
    assert model.updates == 0 and model.norm.weight.grad is None and torch.equal(generator, torch.get_rng_state())
    named = rf"out of memory \(pair: 8 rows of length {most // 8} with \d+ targets, beginning with 'train\d+' on line"
    with pytest.raises(DataError, match=named + ".* Lower --max-tokens or --batch-size"):
        begin(Stateful(room=most - 1))


@pytest.mark.slow
def test_a_released_run_that_gave_grouped_shuffling_without_effect_ends_its_pass_as_it_would_have(tmp_path):
    recorded = [each for each in json.loads((V1 / "later_updates.json").read_text()) if each["epoch"] == 1]
    changes = {"grouped_shuffling": True, "restore_file": "checkpoint.pt", "max_epoch": 1, "max_update": 0}
    output = train_as_recorded(V1, tmp_path, disable_validation=True, **changes)
    for update, expected in zip(logged(output, "train_inner"), recorded, strict=True):
        assert {name: update[name] for name in expected} == pytest.approx(expected, abs=0.005)
    assert checkpoint(tmp_path)["extra_state"]["train_iterator"]["polyfeed"]["groups"]["since"] == 2


@pytest.mark.parametrize(("buckets", "by_the_user"), [(0, True), (4, True), (4, False)])
def test_attention_takes_cudnn_only_to_train_on_buckets(corpus, monkeypatch, buckets, by_the_user):
    def step(*_):
        return 0, 0, {"cudnn": torch.backends.cuda.cudnn_sdp_enabled()}

    for name in ("train_step", "valid_step"):
        monkeypatch.setattr(f"fairseq.tasks.FairseqTask.{name}", step)
    torch.backends.cuda.enable_cudnn_sdp(by_the_user)
    attention._was_allowed.cache_clear()
    flags = [*corpus.flags, "--train-stage", 3, "--num-batch-buckets", buckets, "--disable-validation"]
    (task, _), _ = set_up_task(*flags), set_up_task(*flags)  # fine-tuning makes a second task
    task.load_dataset("train")
    sample, model = task.get_batch_iterator(task.dataset("train"), max_sentences=8).loader.example(), Stateful(0)
    assert task.train_step(sample, model, None, None, 0)[2]["cudnn"] == (by_the_user and buckets > 0)
    assert not task.valid_step(sample, model, None)[2]["cudnn"]


def test_evaluation_by_batch_size_alone_leaves_out_a_checkpoints_quadratic_length(corpus):
    task, _ = set_up_task(*corpus.flags, "--train-stage", 3, "--quadratic-length", 200, "--disable-validation")
    for split in ("train", "valid"):
        task.load_dataset(split)
    assert len(task.get_batch_iterator(task.dataset("valid"), max_sentences=2)) == 3
    with pytest.raises(DataError, match="--quadratic-length changes what --max-tokens counts"):
        task.get_batch_iterator(task.dataset("train"), max_sentences=2)
