"""How every benchmark takes its times."""

import platform
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits


def use_one_thread() -> str:
    """Returns the processor's name."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(": ")[2] if names else platform.machine()


def least_times(contenders: Mapping[str, Callable[[], object]], repeats: int, seconds: float = 0) -> dict[str, float]:
    """CPU seconds per call. Contenders take turns of ``seconds``, or of one call, so drift hits all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats):
        for name, run in contenders.items():
            calls, end, start = 0, time.perf_counter() + seconds, time.thread_time()
            while not calls or time.perf_counter() < end:
                run()
                calls += 1
            best[name] = min(best[name], (time.thread_time() - start) / calls)
    return best
