"""The settings of the masked-audio task. Each field is a flag of ``masked_audio_pretraining``."""

# fairseq's omegaconf understands Optional[str], and not str | None.
# ruff: noqa: UP045

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Optional

from polyfeed.audio import FeatureConfig, FrontEnd
from polyfeed.common import flag, require_flag
from polyfeed.corpus import BUCKETS_HELP, Corpus, ManifestSettings
from polyfeed.manifest import Manifest, open_request

# What a flag left unset is, from the recipes of wav2vec 2.0, data2vec 2.0 and EAT.
_FRAMES = {"cell_frames": 1, "num_mel_bins": 80, "inverse_mask": 0}
RECIPES: dict[str, dict[str, Any]] = {
    "span": _FRAMES | {"mask_prob": 0.65, "mask_length": 10, "mask_prob_adjust": 0.0, "clone_batch": 1},
    "block1d": _FRAMES | {"mask_prob": 0.5, "mask_length": 5, "mask_prob_adjust": 0.05, "clone_batch": 8},
    "block2d": {"cell_frames": 16, "num_mel_bins": 128, "inverse_mask": 1}
    | {"mask_prob": 0.8, "mask_length": 5, "mask_prob_adjust": 0.07, "clone_batch": 16},
}


@dataclass
class MaskedAudioSettings(ManifestSettings):
    sample_rate: int = flag(16000, "in Hz; all audio is resampled to it")
    num_mel_bins: Optional[int] = flag(None, "default: 80, or 128 for block2d")
    target_length: int = flag(1024, "in 10 ms frames: longer clips are cropped; for block2d shorter ones are padded")
    norm_mean: float = flag(-4.268, "features are (fbank - mean) / (2 * std), as in EAT")
    norm_std: float = flag(4.569, "see --norm-mean")
    cell_frames: Optional[int] = flag(None, "frames that one entry of a mask covers (default: 1, or 16 for block2d)")
    cell_bins: int = flag(16, "bins that one entry of a block2d mask covers")
    device_front_end: bool = flag(False, "workers only decode, and features and masks are made on the model's device")
    num_batch_buckets: int = flag(0, BUCKETS_HELP)

    mask_type: str = flag("block2d", "span or block1d, over frames; block2d, over patches")
    mask_prob: Optional[float] = flag(None, "share masked by blocks; for span, wav2vec 2.0's start probability")
    mask_share: Optional[float] = flag(None, "for span: the share really masked, in place of --mask-prob")
    mask_length: Optional[int] = flag(None, "of a span, or a block's side, in cells")
    mask_prob_adjust: Optional[float] = flag(None, "added to the share that blocks are drawn for, to offset overlaps")
    inverse_mask: Optional[int] = flag(None, "1: blocks are what stays visible; 0: what is masked")
    expand_adjacent: bool = flag(False, "reach the share by growing blocks, and not by single cells")
    non_overlapping: bool = flag(False, "spans or blocks do not overlap")
    flexible_mask: bool = flag(False, "for block2d: EAT's three block shapes, in place of --mask-length")
    clone_batch: Optional[int] = flag(None, "masks for each clip")
    unequal_masks: bool = flag(False, "leave the rows of a batch with different numbers of masked cells")

    eat_layout = False  # no flag: EAT's task sets it, for ids in a tensor, masks of floats and no padding_mask

    def open(self, stream: str, source: str | Corpus) -> Manifest:
        return open_request(self.request(source, ("id", "audio")))

    def front_end(self) -> FrontEnd:
        """A front end that only counts frames: the collater makes the features."""
        config = FeatureConfig(self.completed().num_mel_bins)
        return FrontEnd(self.sample_rate, config, deferred_split="any" if self.device_front_end else None)

    def completed(self) -> Any:
        """A checked copy, with every unset flag taken from the recipe of ``mask_type``."""
        self.check()
        require_flag(self, "mask_type", self.mask_type in RECIPES, " or ".join(RECIPES))
        spans, patches = self.mask_type == "span", self.mask_type == "block2d"
        unset = {name: value for name, value in RECIPES[self.mask_type].items() if getattr(self, name) is None}
        done: Any = replace(self, **unset)
        require = partial(require_flag, done)
        for name in ("num_mel_bins", "target_length", "cell_frames", "cell_bins", "mask_length", "clone_batch"):
            require(name, getattr(done, name) >= 1, "at least 1")
        for name in ("mask_prob", "mask_share", "mask_prob_adjust"):
            require(name, 0 <= (getattr(done, name) or 0) <= 1, "from 0 to 1")
        require("sample_rate", done.sample_rate >= 1000, "in Hz, and at least 1000")
        require("num_batch_buckets", done.num_batch_buckets >= 0, "at least 0")
        require("norm_std", done.norm_std > 0, "positive")
        require("inverse_mask", done.inverse_mask in (0, 1), "0 or 1")
        require("target_length", done.target_length % done.cell_frames == 0, f"a multiple of {done.cell_frames} frames")
        require("num_mel_bins", not patches or done.num_mel_bins % done.cell_bins == 0, "a multiple of --cell-bins")
        require("mask_share", self.mask_share is None or (spans and self.mask_prob is None), "for span, and alone")
        for name in ("inverse_mask", "expand_adjacent", "mask_prob_adjust"):
            require(name, not (spans and getattr(done, name)), "left out for span")
        require("flexible_mask", patches or not done.flexible_mask, "left out unless --mask-type is block2d")
        return done if patches else replace(done, cell_bins=done.num_mel_bins)
