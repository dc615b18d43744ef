"""How every benchmark takes its times."""

import platform
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from polyfeed.common import allocator


def use_one_thread() -> str:
    """Limits torch and BLAS to one thread, and returns the processor's name."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(": ")[2] if names else platform.machine()


def keep_freed_memory() -> None:
    """As polyfeed's workers do. Page faults can halve a peer's speed."""
    allocator.keep_freed_memory(1 << 30)


def least_times(
    contenders: Mapping[str, Callable[[], object]],
    repeats: int,
    seconds: float = 0,
    clock: Callable[[], float] = time.thread_time,
) -> dict[str, float]:
    """Each contender's least seconds per call.

    Contenders take turns of ``seconds``, or of one call, so that drift hits all alike.
    """
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats):
        for name, run in contenders.items():
            calls, end, start = 0, time.perf_counter() + seconds, clock()
            while not calls or time.perf_counter() < end:
                run()
                calls += 1
            best[name] = min(best[name], (clock() - start) / calls)
    return best
