"""The front end as a module that works on a whole batch, on the device that the batch is on."""

import functools
import importlib
import logging
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from polyfeed.audio.config import read_feature_config
from polyfeed.audio.device import ops
from polyfeed.audio.device.plain import PlainFrontEnd
from polyfeed.audio.dsp.speed import MOST_PHASES, check_factor, simple_fraction
from polyfeed.audio.front_end import Decisions, FrontEnd
from polyfeed.audio.samples import checked_samples
from polyfeed.common import Integers, PathLike
from polyfeed.errors import DataError

logger = logging.getLogger("polyfeed")

Steps = Callable[[Tensor, Integers, Decisions], tuple[Tensor, Tensor]]
_AMPERE = (8, 0)  # the first GPUs with TF32
_FUSED = "polyfeed.audio.device.fused"  # imported by name, since it needs Triton
_OTHER_DEVICE = "Triton's kernels need an NVIDIA GPU from Ampere on"


class DeviceFrontEnd(nn.Module):
    """Speed change, peak normalising, fbank, the transforms of a fbank YAML and frame stacking.

    ``train()`` draws from ``speeds`` and takes the YAML's transforms for training; ``eval()`` keeps the speed and takes
    those of ``eval_split``. It has no parameters or buffers, and works in float32 whatever it is cast to.
    """

    def __init__(
        self,
        config: PathLike | None = None,
        *,
        sample_rate: int = 16000,
        speeds: Sequence[float] = (1.0,),
        stack: int = 1,
        eval_split: str = "valid",
    ) -> None:
        super().__init__()
        if stack < 1 or not speeds:
            raise ValueError(f"stack must be at least 1 and speeds must not be empty, not {stack} and {speeds!r}")
        self._training = BatchedFrontEnd(
            FrontEnd(sample_rate, read_feature_config(config, "train", sample_rate), tuple(map(float, speeds)), stack)
        )
        self._evaluation = BatchedFrontEnd(
            FrontEnd(sample_rate, read_feature_config(config, eval_split, sample_rate), stack=stack)
        )

    def forward(self, waves: Tensor, lengths: ArrayLike, keys: ArrayLike | None = None) -> tuple[Tensor, Tensor]:
        """The features (B, frames, bins * stack), zero beyond each clip's end, and their lengths (B,).

        ``waves`` is (B, samples), int16 or floats in [-1, 1], with any padding. ``lengths`` and ``keys``, which are one
        64-bit integer for each clip, stay on the CPU: they decide the shapes, so nothing waits for the device.
        Without keys, they come from torch's generator.
        """
        if any(isinstance(each, Tensor) and not each.is_cpu for each in (lengths, keys)):
            raise ValueError("lengths and keys must be on the CPU")
        if keys is None:
            keys = torch.empty(len(waves), dtype=torch.int64, device="cpu").random_()
        unsigned, counts = _as_unsigned(keys), np.array(_listed(lengths), np.int64)
        if waves.is_cpu and waves.is_floating_point():  # to look at a GPU's values is to wait for it
            _check_batch(waves, counts, unsigned)
            for wave, count in zip(waves.detach(), counts.tolist(), strict=True):
                checked_samples(wave[:count].float().numpy())
        return (self._training if self.training else self._evaluation)(waves, counts, unsigned)


def _as_unsigned(keys: Any) -> NDArray[np.uint64]:
    if isinstance(keys, np.ndarray) and keys.dtype.kind in "iu":
        return keys.astype(np.uint64)
    return np.array([int(key) % 2**64 for key in _listed(keys)], np.uint64)


def _listed(values: Any) -> list[int]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


class BatchedFrontEnd:
    """Does for a batch on a device what ``front_end`` does for one clip. The draws are made by it, on the host."""

    def __init__(self, front_end: FrontEnd) -> None:
        front_end.require_device_support()
        self._front_end = front_end
        self._ratios: dict[float, Fraction] = {}
        for speed in sorted(set(front_end.speeds) - {1.0}):
            check_factor(speed)
            if (ratio := simple_fraction(speed)) is None:
                raise DataError(f"the device front end needs speeds in steps of 1/{MOST_PHASES} or more, not {speed}")
            self._ratios[speed] = ratio
        self._steps: dict[torch.device, Steps] = {}

    def __call__(self, waves: Tensor, lengths: Integers, keys: NDArray[np.uint64]) -> tuple[Tensor, Tensor]:
        _check_batch(waves, lengths, keys)
        front_end, decided, device = self._front_end, self._front_end.decide(lengths, keys), waves.device
        width = int(decided.frames.max()) // front_end.stack
        if width == 0:
            nothing = waves.new_zeros((len(waves), 0, front_end.width), dtype=torch.float32)
            return nothing, waves.new_zeros(len(waves), dtype=torch.int64)
        if device not in self._steps:
            fused = _fused_class(device)
            self._steps[device] = (fused or PlainFrontEnd)(front_end, self._ratios)
        with torch.cuda.device_of(waves):  # Triton launches on the current one
            features, stacked = self._steps[device](waves.detach(), lengths, decided)
        if front_end.stack > 1:
            features = ops.zero_beyond(stacked, features[:, : width * front_end.stack].reshape(len(waves), width, -1))
        return features, stacked


@functools.cache
def _fused_class(device: torch.device) -> Any:
    """None where Triton's kernels cannot run."""
    if (obstacle := obstacle_to_triton(device)) is None:
        return importlib.import_module(_FUSED).FusedFrontEnd
    if obstacle != _OTHER_DEVICE:
        logger.warning("Triton does not work here, so the device front end uses slower, plain torch: %s", obstacle)
    return None


def obstacle_to_triton(device: torch.device) -> str | None:
    """Why plain torch would make the features there. The kernels are tried, since compiling needs a C compiler."""
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device) < _AMPERE:
        return _OTHER_DEVICE
    try:
        fused, plain = importlib.import_module(_FUSED).FusedFrontEnd, FrontEnd()
        second, lengths = torch.zeros(1, 16000, dtype=torch.int16, device=device), np.array([16000])
        with torch.cuda.device(device):
            fused(plain, {})(second, lengths, plain.decide(lengths, np.zeros(1, np.uint64)))
    except Exception as error:  # Triton's failures have no common class
        return repr(error)
    return None


def _check_batch(waves: Tensor, lengths: Integers, keys: NDArray[np.uint64]) -> None:
    if waves.ndim != 2 or len(waves) == 0 or not (waves.is_floating_point() or waves.dtype == torch.int16):
        raise ValueError(f"waves must be (B, samples) of floats or int16, not {tuple(waves.shape)} of {waves.dtype}")
    if not lengths.shape == keys.shape == (len(waves),):
        raise ValueError(f"{len(waves)} waves need as many lengths and keys, not {lengths.size} and {keys.size}")
    if not 0 <= lengths.min() <= lengths.max() <= waves.size(1):
        raise ValueError(f"lengths must be from 0 to {waves.size(1)} samples, not {lengths.min()} to {lengths.max()}")
