"""Puts clips, settings and the loader together."""

import os

from polyfeed.common import PathLike, SkipBudget
from polyfeed.landmarks.characters import Characters
from polyfeed.landmarks.files.clips import open_clips
from polyfeed.landmarks.settings import LandmarkSettings
from polyfeed.landmarks.stream import LandmarkStream
from polyfeed.loading import Limits, Loader, Mixture, Planner, ranks_of


def open_split(path: PathLike, settings: LandmarkSettings, *, training: bool, held_out: bool) -> Mixture:
    settings.check()
    source, characters, budget = os.fspath(path), Characters(settings.characters), SkipBudget(settings.max_bad_rows)
    clips = open_clips(source, settings, held_out, characters, budget)
    stream = LandmarkStream(source, clips, settings if training else settings.for_evaluation(), characters)
    return Mixture(stream, training=training, budget=budget)


def open_loader(
    path: PathLike,
    settings: LandmarkSettings | None = None,
    *,
    training: bool,
    batch_size: int | None = 64,
    max_tokens: int | None = None,
    max_target_tokens: int | None = None,
    quadratic_length: int | None = None,
    grouped: bool = False,
    seed: int = 3407,
    rank: int | None = None,
    world_size: int | None = None,
    num_workers: int = 0,
) -> Loader:
    """Batches from a table such as Kaggle's ``train.csv``, a TFRecord file, or a folder of TFRecord files.

    Each ``for`` loop over the result is one epoch, and ``state_dict`` and ``load_state_dict`` resume within one.
    Evaluation augments nothing, and under ``settings.valid_fold`` reads that fold; training reads the others.
    The ranks are those of ``torch.distributed``, unless given. The limits and ``grouped`` are those of
    ``polyfeed.loading.open_loader``.

    A batch holds ``id`` (B), ``features`` (B, T, C), ``lengths`` (B), ``input_ids`` and ``labels`` (B, L).
    """
    if (rank, world_size) in ((0, None), (None, 1)):  # either alone means a single process
        rank, world_size = 0, 1
    rank, world_size = ranks_of(rank, world_size)
    mixture = open_split(path, settings or LandmarkSettings(), training=training, held_out=not training)
    limits = Limits(max_tokens, batch_size, 1, max_target_tokens, quadratic_length)
    planner = Planner(mixture, limits, seed, grouped)
    return Loader(planner, rank=rank, world_size=world_size, num_workers=num_workers)
