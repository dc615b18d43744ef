"""fairseq's own ways of driving an epoch iterator."""

import pytest
import torch
from support import assert_same, set_up_task

from polyfeed.errors import DataError


@pytest.fixture
def task(corpus):
    task, _ = set_up_task(*corpus.flags, "--train-stage", 1)
    task.load_dataset("train")
    return task


def iterator(task, **options):
    return task.get_batch_iterator(
        task.dataset("train"), **{"max_sentences": 5, "disable_iterator_cache": True} | options
    )


def test_the_trainers_loop_keeps_one_iterator_and_epoch_n_is_the_same_however_it_is_reached(task):
    first = iterator(task)
    one = list(first.next_epoch_itr())
    assert first.end_of_epoch() and iterator(task, epoch=first.next_epoch_idx, disable_iterator_cache=False) is first
    two = list(first.next_epoch_itr())
    assert first.epoch == 2 and [list(batch["id"]) for batch in one] != [list(batch["id"]) for batch in two]
    assert_same(two, list(iterator(task, epoch=2).next_epoch_itr()))


@pytest.mark.parametrize("stop", [1, 3, 9, 10])
def test_a_resume_loses_nothing_whatever_the_update_freq(task, stop):
    from fairseq.data.iterators import GroupedIterator

    whole, head, tail = iterator(task), iterator(task), iterator(task)
    expected = [*whole.next_epoch_itr(), *whole.next_epoch_itr()]
    head.next_epoch_itr().skip(stop)
    tail.load_state_dict(head.state_dict())
    rest = []
    while tail.next_epoch_idx <= 2:
        rest += [batch for group in GroupedIterator(tail.next_epoch_itr(), 4) for batch in group]
    assert_same(rest, expected[stop:])


def test_skip_remainder_batch_starts_the_next_epoch_at_its_beginning(task):
    from fairseq.data.iterators import GroupedIterator

    source = iterator(task)
    assert len(list(GroupedIterator(source.next_epoch_itr(), 4, skip_remainder_batch=True))) == 2
    assert_same(list(source.next_epoch_itr()), list(iterator(task, epoch=2).next_epoch_itr()))


def test_both_seeds_change_the_order(corpus, task):
    other, _ = set_up_task(*corpus.flags, "--train-stage", 1, "--pretrain-seed", 8)
    other.load_dataset("train")
    sources = iterator(task), iterator(task, seed=2), iterator(other)
    assert len({tuple(name for batch in s.next_epoch_itr() for name in batch["id"]) for s in sources}) == 3


def test_another_programs_position_is_refused(task):
    with pytest.raises(DataError, match="--reset-dataloader"):
        iterator(task).load_state_dict({"version": 2, "epoch": 1, "iterations_in_epoch": 3})


def test_single_items_collate_and_nothing_collates_to_an_empty_dict(task):
    dataset = task.dataset("train")
    assert len(dataset) == 48 and list(dataset.collater([dataset[3], dataset[0]])["id"]) == ["train3", "train0"]
    assert dataset.collater([]) == {}


def test_a_stand_in_batch_counts_for_nothing(corpus):
    from fairseq.optim import build_optimizer

    task, cfg = set_up_task(*corpus.flags)
    model, criterion = task.build_model(cfg.model), task.build_criterion(cfg.criterion)
    optimizer = build_optimizer(cfg.optimizer, model.parameters())
    _, size, log = task.train_step(corpus.loader().example(), model, criterion, optimizer, 0, ignore_grad=True)
    assert size == 0 and not any(log.values()) and not any(torch.any(p.grad) for p in model.parameters())
