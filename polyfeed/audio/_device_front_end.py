"""The front end as a module that works on a whole batch, on the device that the batch is on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from polyfeed._files import PathLike
from polyfeed.audio import _device_ops as ops
from polyfeed.audio._cmvn import GlobalCmvn, UtteranceCmvn
from polyfeed.audio._config import read_feature_config
from polyfeed.audio._fbank import SILENCE
from polyfeed.audio._front_end import FrontEnd, Integers
from polyfeed.audio._spec_augment import SpecAugment
from polyfeed.audio._speed import MOST_PHASES, check_factor, simple_fraction
from polyfeed.audio._wave import FULL_SCALE
from polyfeed.errors import DataError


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
            FrontEnd(sample_rate, read_feature_config(config, "train"), tuple(map(float, speeds)), stack)
        )
        self._evaluation = BatchedFrontEnd(FrontEnd(sample_rate, read_feature_config(config, eval_split), stack=stack))

    def forward(self, waves: Tensor, lengths: ArrayLike, keys: ArrayLike | None = None) -> tuple[Tensor, Tensor]:
        """The features (B, frames, bins * stack), zero beyond each clip's end, and their lengths (B,).

        ``waves`` is (B, samples), int16 or floats in [-1, 1], with any padding. ``lengths`` and ``keys``, which are one
        64-bit integer for each clip, stay on the CPU: they decide the shapes, so nothing waits for the device.
        Without keys, they come from torch's generator.
        """
        if any(isinstance(each, Tensor) and each.device.type != "cpu" for each in (lengths, keys)):
            raise ValueError("lengths and keys must be on the CPU")
        if keys is None:
            keys = torch.empty(len(waves), dtype=torch.int64, device="cpu").random_()
        unsigned = np.array([int(key) % 2**64 for key in _listed(keys)], np.uint64)
        front_end = self._training if self.training else self._evaluation
        return front_end(waves, np.array(_listed(lengths), np.int64), unsigned)


def _listed(values: Any) -> list[int]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def upload(arrays: dict[Any, Integers], device: torch.device) -> dict[Any, Tensor]:
    """In one copy, which the host does not wait for."""
    joined = torch.from_numpy(np.concatenate([array.ravel() for array in arrays.values()]))
    joined = (joined.pin_memory() if device.type == "cuda" else joined).to(device, non_blocking=True)
    parts = joined.split([array.size for array in arrays.values()])
    return {name: part.view(array.shape) for (name, array), part in zip(arrays.items(), parts, strict=True)}


class Tables:
    """Constants, copied to each device once."""

    def __init__(self, arrays: dict[Any, NDArray[np.float32]]) -> None:
        self._arrays = arrays
        self._copies: dict[torch.device, dict[Any, Tensor]] = {}

    def on(self, device: torch.device) -> dict[Any, Tensor]:
        if device not in self._copies:
            with torch.inference_mode(False):
                copies = {name: torch.from_numpy(a).to(device, non_blocking=True) for name, a in self._arrays.items()}
            self._copies[device] = copies
        return self._copies[device]


class BatchedFrontEnd:
    """What ``front_end`` does to one clip. Its own code makes the random decisions, on the host."""

    def __init__(self, front_end: FrontEnd) -> None:
        self._front_end = front_end
        self._ratios = {}
        arrays: dict[Any, NDArray[np.float32]] = ops.fbank_tables(front_end.options)
        for speed in sorted(set(front_end.speeds) - {1.0}):
            check_factor(speed)
            if (ratio := simple_fraction(speed)) is None:
                raise DataError(f"the device front end needs speeds in steps of 1/{MOST_PHASES} or more, not {speed}")
            self._ratios[speed], arrays[speed] = ratio, ops.speed_matrix(ratio)
        for number, transform in enumerate(front_end.config.transforms):
            if isinstance(transform, GlobalCmvn):
                arrays["mean", number], arrays["std", number] = transform.mean, transform.std
        self._tables = Tables(arrays)

    @torch.no_grad()
    def __call__(self, waves: Tensor, lengths: Integers, keys: NDArray[np.uint64]) -> tuple[Tensor, Tensor]:
        _check_batch(waves, lengths, keys)
        front_end, decided = self._front_end, self._decide(lengths, keys)
        frames, width = int(decided["frames"].max()), int(decided["stacked"].max())
        given, tables = upload(decided, waves.device), self._tables.on(waves.device)
        if width == 0:
            return waves.new_zeros((len(waves), 0, front_end.width), dtype=torch.float32), given["stacked"]
        with ops.in_float32(waves):
            samples = max(ops.fbank_width(front_end.options, frames), int(decided["samples"].max()))
            waves = self._at_speed_and_full_scale(waves, samples, given, tables)
            waves = waves[:, : ops.fbank_width(front_end.options, frames)]
            features = ops.fbanks(waves, front_end.options, tables["window"], tables["filters"])
            features = self._transformed(features, given, tables)
            features = features[:, : width * front_end.stack].reshape(len(waves), width, -1)
            return torch.where(ops.within(given["stacked"], width)[..., None], features, 0), given["stacked"]

    def _decide(self, lengths: Integers, keys: NDArray[np.uint64]) -> dict[Any, Integers]:
        speeds, samples, frames, augments = self._front_end.decide(lengths, keys)
        decided: dict[Any, Integers] = {speed: np.flatnonzero(speeds == speed) for speed in self._ratios}
        decided |= {("augment", number): each for number, each in augments.items()}
        stacked = frames // self._front_end.stack
        return decided | {"input": lengths, "samples": samples, "frames": frames, "stacked": stacked}

    def _at_speed_and_full_scale(
        self, waves: Tensor, width: int, given: dict[Any, Tensor], tables: dict[Any, Tensor]
    ) -> Tensor:
        waves = torch.where(ops.within(given["input"], waves.size(1)), waves, 0).float()
        changed = [
            (given[speed], ops.change_speeds(waves[given[speed]], ratio, tables[speed], width))
            for speed, ratio in self._ratios.items()
            if len(given[speed])
        ]
        waves = ops.fitted(waves, width)
        for rows, values in changed:
            waves.index_copy_(0, rows, values)
        if changed:
            waves.mul_(ops.within(given["samples"], width))  # the filter rings on past a clip's end
        peaks = torch.linalg.vector_norm(waves, torch.inf, dim=1, keepdim=True)
        return waves.mul_(FULL_SCALE / torch.where(peaks > SILENCE, peaks, 1))

    def _transformed(self, features: Tensor, given: dict[Any, Tensor], tables: dict[Any, Tensor]) -> Tensor:
        lengths = given["frames"]
        for number, transform in enumerate(self._front_end.config.transforms):
            if isinstance(transform, GlobalCmvn):
                features = features.sub_(tables["mean", number]).div_(tables["std", number])
            elif isinstance(transform, UtteranceCmvn):
                features = ops.normalise_utterances(features, lengths, transform)
            else:
                assert isinstance(transform, SpecAugment)
                features = _augmented(features, lengths, transform, given["augment", number])
        return features


def _augmented(features: Tensor, lengths: Tensor, augment: SpecAugment, decided: Tensor) -> Tensor:
    fill: Any = ops.mean_values(features, lengths) if augment.mask_value is None else augment.mask_value
    if augment.time_warp_W:
        features = ops.warp_times(features, lengths, decided[:, 0])
    bins = ops.in_bands(decided[:, 1 : 1 + augment.freq_mask_N], features.size(2))
    frames = ops.in_bands(decided[:, 1 + augment.freq_mask_N :], features.size(1))
    return torch.where(frames[:, :, None] | bins[:, None], fill, features)


def _check_batch(waves: Tensor, lengths: Integers, keys: NDArray[np.uint64]) -> None:
    if waves.ndim != 2 or len(waves) == 0 or not (waves.is_floating_point() or waves.dtype == torch.int16):
        raise ValueError(f"waves must be (B, samples) of floats or int16, not {tuple(waves.shape)} of {waves.dtype}")
    if not lengths.shape == keys.shape == (len(waves),):
        raise ValueError(f"{len(waves)} waves need as many lengths and keys, not {lengths.size} and {keys.size}")
    if not 0 <= lengths.min() <= lengths.max() <= waves.size(1):
        raise ValueError(f"lengths must be from 0 to {waves.size(1)} samples, not {lengths.min()} to {lengths.max()}")
