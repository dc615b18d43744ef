"""Runs fairseq-train's own entry point, and keeps what its trainer was given and the span masks that the model drew.

Usage: record_training.py JOBS.json, a list of [folder, ranks, flags, calls of train_step to discard].
Every rank is a fork of this process, so fairseq is imported once, and a run's flags are parsed once.
"""

import functools
import gc
import json
import multiprocessing
import os
import socket
import sys

import torch


def record(call_main, cfg, main, folder, discarded, environment):
    from fairseq.trainer import Trainer

    from fairseq_user_dir.mmspeech import model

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
    os.environ.update({name: str(value) for name, value in environment.items()})
    call_main(cfg, main)
    torch.save(updates, f"{folder}/rank{environment.get('RANK', 0)}.record")


def launch(call_main, folder, ranks, discarded, cfg, main):
    """Starts the ranks with the environment that torchrun gives them."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free.getsockname()[1], "WORLD_SIZE": ranks}
    environments = [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(ranks)] if ranks > 1 else [{}]
    fork = multiprocessing.get_context("fork").Process
    processes = [fork(target=record, args=(call_main, cfg, main, folder, discarded, each)) for each in environments]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        sys.exit(1)


def run_jobs(path):
    import torch._dynamo  # noqa: F401
    from fairseq.distributed import utils
    from fairseq_cli.train import cli_main

    from polyfeed.audio._front_end import FrontEnd
    from polyfeed.text.english import EnglishPhones

    # What each fork would otherwise load for itself, as it would the first import above.
    FrontEnd(speeds=(0.9, 1.1)).warm_up()
    EnglishPhones()("red")
    call_main = utils.call_main
    with open(path) as file:
        for folder, ranks, flags, discarded in json.load(file):
            utils.call_main = functools.partial(launch, call_main, folder, ranks, discarded)
            sys.argv = ["fairseq-train", *flags, "--save-dir", folder]
            cli_main()


if __name__ == "__main__":
    gc.disable()  # it would take a good part of the time
    run_jobs(sys.argv[1])
    sys.stdout.flush()
    os._exit(0)
