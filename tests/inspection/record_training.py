"""Runs fairseq-train's own entry point, and keeps what its trainer was given and the span masks that the model drew.

Usage: record_training.py JOBS.json, a list of [folder, ranks, flags, calls of train_step to discard].
Every rank is a fork of this process, so fairseq is imported once for all runs.
"""

import gc
import json
import multiprocessing
import os
import socket
import sys

import torch
from fairseq.trainer import Trainer
from fairseq_cli.train import cli_main

from fairseq_user_dir.mmspeech import model
from polyfeed.audio._front_end import FrontEnd
from polyfeed.text.english import EnglishPhones


def train(folder, ranks, flags, discarded, rank, port):
    real_step, real_mask, updates, masks, calls = Trainer.train_step, model.span_mask, {}, [], []

    def span_mask(*arguments, **options):
        masks.append(real_mask(*arguments, **options))
        return masks[-1]

    def train_step(trainer, samples):
        calls.append(None)
        if len(calls) in discarded:
            return None  # as after an overflow, which takes a GPU
        masks.clear()
        log = real_step(trainer, samples)
        updates[trainer.get_num_updates()] = {"samples": samples, "masks": list(masks)}
        return log

    Trainer.train_step, model.span_mask = train_step, span_mask
    if ranks > 1:  # what torchrun sets
        names = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": ranks, "RANK": rank, "LOCAL_RANK": rank}
        os.environ.update({name: str(value) for name, value in names.items()})
    sys.argv = ["fairseq-train", *flags, "--save-dir", folder]
    cli_main()
    torch.save(updates, f"{folder}/rank{rank}.record")


if __name__ == "__main__":
    # What each fork would otherwise load for itself.
    import torch._dynamo

    FrontEnd(speeds=(0.9, 1.1)).warm_up()
    EnglishPhones()("red")
    gc.freeze()
    with open(sys.argv[1]) as file:
        jobs = json.load(file)
    for job in jobs:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        fork = multiprocessing.get_context("fork").Process
        processes = [fork(target=train, args=(*job, rank, port)) for rank in range(job[1])]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        if any(process.exitcode for process in processes):
            sys.exit(1)
