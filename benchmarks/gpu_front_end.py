"""The device front end beside torchaudio and lhotse on one GPU. It is a part of gpu.py, and takes its flags.

Values are compared before times are. A front end's figure is the least wall time of interleaved repeats over batches
of different shapes, which are on the device already.
"""

import itertools
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import peers
import torch
from gpu import Clip, arguments, read_clips
from results import Result
from speech_audio import FILLED_BINS, OTHER_FILTER, RATE, SAME, SPEEDS, require_agreement
from timing import least_times
from torch import Tensor

from polyfeed.audio import DeviceFrontEnd
from polyfeed.audio.dsp.kaldi_options import FbankOptions
from polyfeed.audio.dsp.speed import changed_length
from polyfeed.audio.front_end import FrontEnd
from polyfeed.loading.padding import pad_right

BATCHES = 4
# No time warp, which the peers have no batched form of.
AUGMENT = """
transforms: {_train: [specaugment]}
specaugment: {freq_mask_N: 2, freq_mask_F: 27, time_mask_N: 2, time_mask_T: 100, time_mask_p: 1.0, mask_value: 0}
"""

Batch = tuple[Tensor, np.ndarray, np.ndarray]  # waves, lengths, keys


class PeerFrontEnd:
    """torchaudio's resampling, whose filter is far shorter than ours, and its masks, around a peer's fbank."""

    def __init__(self, fbank: Callable[[Tensor, np.ndarray], Tensor], device: str, augment: bool) -> None:
        self.torchaudio, self.fbank, self.augment = peers.import_torchaudio(), fbank, augment
        resample = self.torchaudio.transforms.Resample
        self.resamplers = {speed: resample(round(10 * speed), 10).to(device) for speed in SPEEDS if augment}

    @torch.inference_mode()
    def __call__(self, waves: Tensor, lengths: np.ndarray, keys: np.ndarray, masks: bool = True) -> Tensor:
        if self.augment:
            speeds = FrontEnd(speeds=SPEEDS).speeds_for(keys)
            changed = waves.new_zeros(len(waves), int(waves.size(1) / min(SPEEDS)) + 1)
            for speed in set(speeds.tolist()):
                rows = torch.from_numpy(np.flatnonzero(speeds == speed)).to(waves.device, non_blocking=True)
                values = self.resamplers[speed](waves[rows])
                changed[rows, : values.size(1)] = values
            lengths = changed_length(lengths, speeds)
            waves = changed[:, : lengths.max()]
        features = self.fbank(waves * (32768 / waves.abs().amax(dim=1, keepdim=True)), lengths)[:, None]
        for width, axis in [(27, 3), (27, 3), (100, 2), (100, 2)] * (self.augment and masks):
            features = self.torchaudio.functional.mask_along_axis_iid(features, width, 0.0, axis)
        return features[:, 0]


def contenders(device: str, yaml: Path | None) -> dict[str, Callable[..., Tensor]]:
    kaldi = peers.import_torchaudio().compliance.kaldi
    lhotse_layer = peers.lhotse_extractor(FbankOptions(), device).extractor

    def clip_by_clip(waves: Tensor, lengths: np.ndarray) -> Tensor:
        each = [kaldi.fbank(wave[None, :length], num_mel_bins=80) for wave, length in zip(waves, lengths, strict=True)]
        return torch.nn.utils.rnn.pad_sequence(each, batch_first=True)

    ours = DeviceFrontEnd(yaml, speeds=SPEEDS).train(yaml is not None)
    plain = DeviceFrontEnd(yaml, speeds=SPEEDS).train(yaml is not None)
    with mock.patch("polyfeed.audio.device.module._fused_class", return_value=None):
        plain(torch.zeros(1, RATE, device=device), [RATE])  # the first call chooses between Triton and torch
    return {
        "polyfeed": lambda *batch, masks=True: ours(*batch)[0],
        "polyfeed without Triton": lambda *batch, masks=True: plain(*batch)[0],
        "torchaudio": PeerFrontEnd(clip_by_clip, device, yaml is not None),
        "lhotse": PeerFrontEnd(lambda waves, _: lhotse_layer(waves), device, yaml is not None),
    }


def front_ends(work: str, batches: list[Batch], yaml: Path | None, repeats: int) -> Result:
    waves, lengths, keys = batches[0]
    each = contenders(waves.device.type, yaml)
    speeds = FrontEnd(speeds=SPEEDS if yaml else (1.0,)).speeds_for(keys)
    # The peers' masks are drawn anew each time, so they are left off for the comparison.
    values = {who: run(*batches[0], masks=False).cpu().numpy() for who, run in each.items()}
    frames = FrontEnd().length(lengths, speeds)
    for who in [*each][1:]:
        # Cells that we have masked are not compared, nor are the bins where the two filters roll off.
        bins = FILLED_BINS - 4 if yaml else 80
        pairs = [(a[:n, :bins], b[:n, :bins]) for a, b, n in zip(values["polyfeed"], values[who], frames, strict=True)]
        ours, theirs = ([pair[side][(pair[0] > 0) & (pair[1] > 0)] for pair in pairs] for side in (0, 1))
        if not yaml:
            require_agreement(work, who, ours, theirs, SAME)
        # The median, since the peers' short filter leaks into the bins that MP3 leaves empty.
        elif not (error := np.median(np.abs(np.concatenate(ours) - np.concatenate(theirs)))) <= OTHER_FILTER[0]:
            raise SystemExit(f"{work}: polyfeed and {who} differ by a median of {error:.1e}")

    def run_all(run: Callable[..., Tensor]) -> None:
        for batch in batches:
            run(*batch)
        if waves.is_cuda:
            torch.cuda.synchronize()

    times = least_times({who: partial(run_all, run) for who, run in each.items()}, repeats, clock=time.perf_counter)
    seconds = sum(lengths.sum() for _, lengths, _ in batches) / RATE
    best_peer = min(("torchaudio", "lhotse"), key=times.__getitem__)
    return Result(work, best_peer, 5 if yaml else 2, {who: seconds / spent for who, spent in times.items()})


def batches_of(clips: list[Clip], count: int, device: str) -> list[Batch]:
    waves = sorted((wave for wave, _ in itertools.islice(itertools.cycle(clips), count)), key=len)
    batches = []
    for rows in np.array_split(np.arange(len(waves)), BATCHES):
        group = [waves[row] for row in rows]
        batches.append((pad_right(group, 0).to(device), np.array([*map(len, group)]), rows.astype(np.uint64)))
    return batches


def main() -> None:
    args = arguments()
    batches = batches_of(read_clips(args.manifest, args.clips), args.clips, args.device)
    with tempfile.TemporaryDirectory() as folder:
        (yaml := Path(folder, "augment.yaml")).write_text(AUGMENT)
        print(front_ends("Fbank", batches, None, args.repeats))
        print(front_ends("Speed change, fbank and SpecAugment", batches, yaml, args.repeats))


if __name__ == "__main__":
    main()
