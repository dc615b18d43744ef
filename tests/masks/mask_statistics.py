"""Holding masks to the statistics recorded from the original."""

import json
import math

import numpy as np
import torch

ROWS = 4000
SPAN_CASES = [
    "wav2vec2_pretrain",
    "hubert_pretrain",
    "wav2vec2_finetune_channel",
    "mmspeech_padded",
    "span_normal_free",
]
BLOCK_CASES = [
    *("data2vec2_audio_base", "block1d_inverse_expand", "block1d_non_overlapping", "block1d_free"),
    *("data2vec2_image_base", "eat_base", "block2d_expand", "block2d_non_overlapping", "block2d_free"),
]
CASES = [*SPAN_CASES, "span_poisson_dropout", *BLOCK_CASES, "eat_flexible"]


def recorded(shared, name):
    cases = {case["id"]: case for case in json.loads((shared / "golden/masks/stats.json").read_text())["cases"]}
    assert len(cases) == len(CASES)
    return cases[f"open-{name}"]


def padding_of(lengths, width):
    return None if lengths is None else torch.arange(width) >= torch.tensor(lengths)[:, None]


def grid_of(kwargs):
    return tuple(kwargs.get("img_shape") or [math.isqrt(kwargs["shape"][1])] * 2)


def runs_of(row):
    edges = np.flatnonzero(np.diff(np.asarray(row).astype(int), prepend=0, append=0))
    return edges.reshape(-1, 2).tolist()


def assert_matches(case, draw, marginals=True):
    """``draw(call)`` gives one batch. The bounds are those of the golden data's README."""
    mask = np.concatenate([np.asarray(draw(call)) for call in range(ROWS // case["kwargs"]["shape"][0])]).astype(bool)
    counts, widening = mask.sum(axis=1), 5 * math.sqrt(1 + case["rows"] / len(mask))
    ours = {"count_mean": counts.mean(), "count_std": counts.std()}
    if case["function"].endswith("2d"):
        grid = mask.reshape(-1, *grid_of(case["kwargs"]))
        ours |= {"agree_h": (grid[:, :, 1:] == grid[:, :, :-1]).mean(), "agree_v": (grid[:, 1:] == grid[:, :-1]).mean()}
    else:
        ours["run_length_mean"] = mask.sum() / (np.diff(mask.astype(int), prepend=0) == 1).sum()
    assert set(ours) == set(case["stats"])
    for name, theirs in case["stats"].items():
        assert abs(ours[name] - theirs["value"]) <= widening * theirs["se"] + 1e-4, (name, ours[name], theirs)
    if marginals:
        value, error = (np.array(case[name]) / 1e4 for name in ("marginal_e4", "marginal_se_e4"))
        assert (np.abs(mask.mean(axis=0) - value) <= widening * error + 1e-3).all()
