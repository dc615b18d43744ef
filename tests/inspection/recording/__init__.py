"""A --user-dir that is polyfeed's own, but keeps what the trainer was given and the span masks that the model drew.

It discards the call of train_step whose number is in the environment's DISCARDED.
"""

import itertools
import os

import torch
from fairseq.trainer import Trainer

from fairseq_user_dir.mmspeech import model

real_step, real_mask, updates, masks, calls = Trainer.train_step, model.span_mask, {}, [], itertools.count(1)


def span_mask(*arguments, **options):
    masks.append(real_mask(*arguments, **options))
    return masks[-1]


def train_step(trainer, samples):
    if str(next(calls)) == os.environ.get("DISCARDED"):
        return None  # as after an overflow, which takes a GPU
    masks.clear()
    log = real_step(trainer, samples)
    updates[trainer.get_num_updates()] = {"samples": samples, "masks": list(masks)}
    torch.save(updates, f"{trainer.cfg.checkpoint.save_dir}/rank{trainer.data_parallel_rank}.record")
    return log


Trainer.train_step, model.span_mask = train_step, span_mask
