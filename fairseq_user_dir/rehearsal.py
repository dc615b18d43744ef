"""--try-costliest-first: runs the costliest steps forwards and backwards, and leaves no trace of them in the run."""

import logging
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from fairseq import utils
from fairseq.logging import metrics

from fairseq_user_dir.run_config import RunConfig
from polyfeed.errors import DataError
from polyfeed.loading import Loader

logger = logging.getLogger(__name__)

_ADAM_MOMENTS = 2
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")  # on a GPU, and on the CPU
_WAY_OUT = (
    "Lower --max-tokens or --batch-size, and raise --update-freq to make up for it. For long rows there is "
    "--quadratic-length, and for long targets --max-target-tokens"
)


def rehearse(loader: Loader, model: Any, criterion: Any, finish: Callable[[Any], Any], run: RunConfig) -> None:
    """``model`` is without its wrapper for DDP, so no gradient is sent. Every rank runs the same steps."""
    device = next(model.parameters()).device
    for sample, description in loader.costliest():
        try:
            with _generators_kept(device), _scratch_state(model, criterion), metrics.aggregate(new_root=True):
                held = _room_for_moments(model, run) if loader.position == (1, 0) else []
                _run_step(
                    finish(utils.move_to_cuda(sample) if device.type == "cuda" else sample), model, criterion, run
                )
                del held
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, RuntimeError) and not any(words in str(error) for words in _OUT_OF_MEMORY):
                raise
            raise DataError(f"one of the costliest steps runs out of memory ({description}). {_WAY_OUT}") from error
        logger.info("one of the costliest steps fits (%s)", description)
    if device.type == "cuda":
        peak, total = torch.cuda.max_memory_allocated(device), torch.cuda.get_device_properties(device).total_memory
        logger.info("the costliest steps take %.1f of the GPU's %.1f GiB", peak / 2**30, total / 2**30)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)  # which the log's gb_free is from


def _run_step(sample: Any, model: Any, criterion: Any, run: RunConfig) -> None:
    model.eval()  # in training mode, a model with a teacher would update that at the next line
    model.set_num_updates(run.get("model.freeze_finetune_updates") or 0)  # from when all of it learns
    model.train()
    criterion.train()
    for parameter in model.parameters():  # as they are in the later steps of an update
        parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
    with torch.autocast("cuda", enabled=bool(run.get("common.amp"))):
        loss, *_ = criterion(model, sample)
    loss.backward()


def _room_for_moments(model: Any, run: RunConfig) -> list[torch.Tensor]:
    """Adam and its kin make their moments only at the first update."""
    if "adam" not in str(run.get("optimizer._name")):
        return []
    learnt = (each for each in model.parameters() if each.requires_grad)
    return [each.new_empty((_ADAM_MOMENTS, each.numel()), dtype=torch.float32) for each in learnt]


@contextmanager
def _generators_kept(device: torch.device) -> Iterator[None]:
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


@contextmanager
def _scratch_state(*roots: torch.nn.Module) -> Iterator[None]:
    """Gives every module attributes, buffers and parameters that are thrown away afterwards.

    The new parameters share the weights' memory, but not their gradients, nor the hooks that DDP has on those.
    """
    kept = {module: dict(vars(module)) for root in roots for module in root.modules()}
    twins = {
        each: torch.nn.Parameter(each.detach(), each.requires_grad) for root in roots for each in root.parameters()
    }
    try:
        for module, own in kept.items():
            vars(module).update(
                _parameters={name: twins.get(each) for name, each in own["_parameters"].items()},
                _buffers={name: each if each is None else each.clone() for name, each in own["_buffers"].items()},
                _modules=dict(own["_modules"]),
            )
        yield
    finally:
        for module, own in kept.items():
            vars(module).clear()
            vars(module).update(own)
