"""Which streams each stage and split reads, and the shape of its samples."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import torch

from polyfeed.audio import Corruption, FrontEnd, read_feature_config
from polyfeed.audio.device import BatchedFrontEnd
from polyfeed.common import SkipBudget, flag_name
from polyfeed.corpus import Corpus, blend, check_extra_columns, manifests_of, open_corruption
from polyfeed.errors import DataError
from polyfeed.loading import Batch, Mixture, Stream, only_batch
from polyfeed.speech.collate import finish_on_device
from polyfeed.speech.settings import STREAMS, SpeechSettings, data_setting
from polyfeed.speech.streams import CodeStream, Context, PairStream, TextStream
from polyfeed.text import TextEncoder

logger = logging.getLogger(__name__)

_MAIN = {2: "audio", 3: "pair"}
_SLOTS = {2: STREAMS, 3: ("pair", "text")}
_CLASSES: dict[str, Any] = {"pair": PairStream, "text": TextStream, "audio": CodeStream}


def text_encoder(settings: SpeechSettings) -> TextEncoder:
    settings.check()
    return TextEncoder(settings, (settings.audio_code_dict_size, settings.code_dict_size, settings.num_bins))


def front_end(settings: SpeechSettings, split: str, corruption: Corruption | None = None) -> FrontEnd:
    config = read_feature_config(settings.config_yaml_path, split, settings.sample_rate)
    speeds = settings.speeds() if split == "train" else (1.0,)
    deferred_split = split if settings.device_front_end else None
    made = FrontEnd(settings.sample_rate, config, speeds, settings.n_frames_per_step, corruption, deferred_split)
    if settings.device_front_end:
        made.require_device_support()
    return made


def finisher(settings: SpeechSettings) -> Callable[[Any, torch.dtype], Any]:
    """The last step of a sample, on the device."""
    front_end_of = functools.cache(lambda split: BatchedFrontEnd(front_end(settings, split)))
    return functools.partial(finish_on_device, front_end_of=front_end_of)


def streams_read(settings: SpeechSettings, training: bool) -> list[str]:
    """The streams that the stage reads if their manifests are given, in the order of a sample's slots."""
    stage = settings.train_stage
    if stage == 1 or not training:
        return ["text" if stage == 1 else "pair"]
    return [name for name in _SLOTS.get(stage, ()) if settings.mix()[name]]


def open_split(settings: SpeechSettings, text: TextEncoder, split: str, augmented: bool = True) -> Mixture:
    """Training gives a batch of text in stage 1, (pair, text, audio) in stage 2 and (pair, text) in stage 3, with
    ``{}`` in a slot that has no rows. Evaluation gives one batch: of ``valid_data``, or of the training manifest
    where ``split`` is train and not ``augmented``."""
    stage, training = settings.train_stage, split == "train" and augmented
    transformed_as = "valid" if split == "train" and not training else split
    budget, names = SkipBudget(settings.max_bad_rows), streams_read(settings, training)
    if training:
        text.sources.require_all_used()
        text.sources.require_versions()
    corruption = open_corruption(settings, budget) if training else None
    context = Context(settings, text, front_end(settings, transformed_as, corruption), training, budget)
    _require_one_width(context.front_end, settings, split)
    if stage > 1:
        logger.info("%s: features from %s", split, ", ".join(context.front_end.config.steps))

    def open_part(name: str, corpus: Corpus) -> Any:
        part = _CLASSES[name](context, corpus)
        logger.info("%s: %d %s rows from %s", split, len(part.rows), name, corpus.path)
        return part

    def open_stream(name: str) -> Stream:
        if not (corpora := settings.corpora_of(name, split)):
            raise DataError(f"the {split} split of stage {stage} needs {flag_name(data_setting(name, split))}")
        return blend(
            name,
            corpora,
            functools.partial(settings.request_of, name),
            functools.partial(open_part, name),
            settings,
            training,
        )

    lone = stage == 1 or not training
    main = names[0] if lone else _leading_stream(settings, names)
    leading, others = open_stream(main), [name for name in names if name != main and settings.corpora_of(name)]
    sides = [(open_stream(name), settings.mix()[name] / settings.mix()[main]) for name in others]
    # One set of flags serves all stages and splits, and neither plain text nor a test set need have a speaker.
    manifests = [*manifests_of(leading), *(manifest for side, _ in sides for manifest in manifests_of(side))]
    check_extra_columns(settings.extra_names, manifests, required=training and stage > 1)
    arrange = only_batch if lone else functools.partial(_in_slots, _SLOTS[stage])
    return Mixture(leading, sides, training, arrange, budget, settings.pretrain_seed, settings.num_batch_buckets)


def _leading_stream(settings: SpeechSettings, names: list[str]) -> str:
    stage = settings.train_stage
    if stage not in _MAIN:
        raise DataError(f"--train-stage {stage} only evaluates; training needs stage 1, 2 or 3")
    if _MAIN[stage] not in names:
        raise DataError(f"--mix-ratio {settings.mix_ratio} gives no {_MAIN[stage]} rows, which lead stage {stage}")
    return _MAIN[stage]


def _require_one_width(of_split: FrontEnd, settings: SpeechSettings, split: str) -> None:
    """The model is built for the width of validation's frames."""
    if of_split.width != (width := front_end(settings, "valid").width):
        raise DataError(
            f"{settings.config_yaml_path}: a frame has {of_split.width} values in {split} and {width} in valid; "
            "list a transform that changes the width for every split"
        )


def _in_slots(slots: tuple[str, ...], batches: Mapping[str, Batch]) -> tuple[Batch, ...]:
    return tuple(batches.get(name, {}) for name in slots)
