"""Loads a planned step as training does, and takes its batches apart again, row by row."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polyfeed.audio import (
    FULL_SCALE,
    ConvLayers,
    Deferred,
    FeatureConfig,
    FrontEnd,
    SpecAugment,
    Wave,
    as_wave,
    at_speed,
    compute_fbank,
    count_frames,
)
from polyfeed.common import Booleans
from polyfeed.errors import RowError
from polyfeed.inspection.run import Run
from polyfeed.inspection.spelling import Speller
from polyfeed.loading import Batch, Blend, Planner, collated, load_rows
from polyfeed.manifest import Row
from polyfeed.masked_audio import Crop
from polyfeed.speech import STREAMS, Sentence, TextRule
from polyfeed.text import CTC_SHIFT, EOS, PAD
from polyfeed.waveform import Clip, Collater


class Phone(NamedTuple):
    shown: str  # to the model
    true: str


@dataclass
class View:
    """One row of a batch. Arrays are (time, frequency), without the batch's padding, and stacked frames are undone."""

    path: str  # of the file that the entry's line is in
    entry: Row
    speller: Speller | None = None  # of a row with text
    wave: Wave | None = None  # after the speed change or the crop
    heard: Wave | None = None  # what the features were made of
    speed: float = 1.0
    crop_start: float = 0.0  # in seconds
    features: NDArray[np.float32] | None = None
    augmented: Booleans | None = None  # SpecAugment's masks
    cell_masks: Booleans | None = None  # (clones, time, frequency), over the cells that hold audio
    target: str = ""  # decoded from the batch's tokens
    phones: list[Phone] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)  # of a waveform, decoded from the batch's targets


@dataclass
class Replayed:
    stream: str
    source: str
    batch: Batch  # empty where every row was skipped
    views: list[View]
    skipped: list[RowError]


class Replayer:
    def __init__(self, run: Run, planner: Planner) -> None:
        self.run, self._planner = run, planner
        self.front_end = run.front_end("train")
        config = self.front_end.config
        # A second front end finds SpecAugment's masks: it makes the same draws, writes ones, and does nothing else.
        markers = tuple(
            replace(transform, mask_value=1.0) if isinstance(transform, SpecAugment) else lambda features, _: features
            for transform in config.transforms
        )
        self._width = config.widths[-1]
        masked_at = {
            width for width, each in zip(config.widths, markers, strict=False) if isinstance(each, SpecAugment)
        }
        self._augments = masked_at == {self._width}  # otherwise there are none, or a later transform has moved them
        self._marker = FrontEnd(config=FeatureConfig(self._width, markers))

    def step(self, position: tuple[int, int]) -> Iterator[Replayed]:
        """Its batches in the order that the model takes them. A stream with no rows planned is left out."""
        number, step = position
        streams, plan = self._planner.of_pass(number).mixture.streams, self._planner[number]
        planned = list(zip(streams, plan.with_shapes(step), strict=True))
        if self.run.is_speech:
            planned.sort(key=lambda each: STREAMS.index(each[0].name))
        for stream, (rows, keys, shape) in planned:
            examples, skipped = load_rows(stream, rows, keys)
            if len(rows):
                batch = collated(stream, list(examples.values()), shape) if examples else {}
                if self.run.is_waveform and examples:
                    clips = Collater(self.run.settings).cropped(list(examples.values()))
                    examples = dict(zip(examples, clips, strict=True))
                loaded = [
                    (self._empty_view(stream, int(rows[at])), int(keys[at]), each) for at, each in examples.items()
                ]
                views = [self._view(stream.name, batch, place, *each) for place, each in enumerate(loaded)]
                yield Replayed(stream.name, stream.source, batch, views, skipped)

    def _empty_view(self, stream: Any, row: int) -> View:
        rule = getattr(stream.locate(row)[0] if isinstance(stream, Blend) else stream, "rule", None)
        path, entry = stream.entry(row)
        return View(path, entry, Speller(rule.encoder, rule.languages) if isinstance(rule, TextRule) else None)

    def _view(self, stream: str, batch: Batch, place: int, view: View, key: int, example: Any) -> View:
        if self.run.is_waveform:
            self._add_clip(view, batch, place, example)
            return view
        if self.run.is_masked_audio:
            self._add_cells(view, batch["net_input"], place, example)
            return view
        self._add_labels(view, stream, batch, place)
        if stream != "text":
            self._add_sound(view, batch["net_input"], place, key, example.fbank)
        return view

    def _add_labels(self, view: View, stream: str, batch: Batch, place: int) -> None:
        encoder, inputs = self.run.encoder, batch["net_input"]
        tokens = [token for token in batch["target"][place].tolist() if token not in (PAD, EOS)]
        if stream == "audio":
            view.target = " ".join(str(token - encoder.vocabulary.first_code) for token in tokens)
            return
        view.target = encoder.decode(tokens)
        shown = inputs["phone_items"][place, : inputs["phone_lengths"][place]].numpy()
        if stream == "pair":
            shown = true = shown + CTC_SHIFT
        else:
            assert view.speller is not None
            true = Sentence(encoder, view.speller.languages, self.run.settings.max_tgt_length).spell(view.entry).phones
        symbols = encoder.phone_set.symbols
        view.phones = [Phone(symbols[given], symbols[meant]) for given, meant in zip(shown, true, strict=True)]

    def _add_sound(self, view: View, inputs: Batch, place: int, key: int, sound: Any) -> None:
        bins = self._width
        features = view.features = inputs["fbank"][place, : inputs["fbank_length"][place]].numpy().reshape(-1, bins)
        # The draws depend on the length before stacking drops the last frames.
        if isinstance(sound, Deferred):
            view.speed = float(self.front_end.speeds_for(np.array([key], np.uint64))[0])
            view.wave = at_speed(sound.samples, view.speed)
            view.heard = self.front_end.transformed_wave(view.wave, key)
            frames = int(self.front_end.extractor.frame_count(np.array(len(view.wave))))
        else:
            frames = count_frames(view.entry.audio, self.front_end.config.bins)
        if self._augments:
            blank = np.zeros((frames, bins), np.float32)
            view.augmented = self._marker.from_features(blank, key)[: len(features)] > 0.5

    def _add_cells(self, view: View, inputs: Batch, place: int, crop: Crop) -> None:
        settings = self.run.settings.completed()
        columns, clones = settings.num_mel_bins // settings.cell_bins, settings.clone_batch
        steps = int((~inputs["padding_mask"][place]).sum()) // columns
        view.features = (
            inputs["source"][place].reshape(-1, settings.num_mel_bins)[: steps * settings.cell_frames].numpy()
        )
        masks = inputs["precomputed_mask"][place * clones : (place + 1) * clones]
        view.cell_masks = masks.reshape(clones, -1, columns)[:, :steps].numpy()
        view.crop_start = crop.start * self.front_end.options.hop / settings.sample_rate
        if crop.sound.ndim == 1:
            view.wave = view.heard = as_wave(crop.sound)

    def _add_clip(self, view: View, batch: Batch, place: int, clip: Clip) -> None:
        settings, options, inputs = self.run.settings, self.front_end.options, batch["net_input"]
        wave = view.wave = view.heard = inputs["source"][place, : len(clip.samples)].numpy()
        view.crop_start = clip.start / settings.sample_rate
        view.features = compute_fbank(np.pad(wave, (0, max(options.window_size - len(wave), 0))), options, FULL_SCALE)
        targets = batch.get("target_list") or [batch["target"]] if settings.label_names else []
        for name, symbols, target in zip(settings.label_names, self.run.dictionaries, targets, strict=False):
            view.labels[name] = " ".join(symbols[label] for label in target[place].tolist() if label != PAD)
        if (config := settings.precompute_mask_config) is not None:
            frames = ConvLayers.parse(config["feature_encoder_spec"]).frame_count(len(wave))
            masks = inputs["precomputed_mask"].unflatten(0, (-1, config["clone_batch"]))
            view.cell_masks = masks[place, :, :frames, None].bool().numpy()
