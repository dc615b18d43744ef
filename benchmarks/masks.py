"""polyfeed's masks beside the original's, fairseq 0.12.2's and transformers', on one core.

Usage: python benchmarks/masks.py ORIGINAL

ORIGINAL is EAT's mask module (utils/data_utils.py), whose span function is that of fairseq main.
Masks are compared before times are. Each figure is the least CPU time of interleaved repeats.
"""

import argparse
import runpy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from fairseq.data import data_utils
from timing import least_times, use_one_thread
from transformers.models.wav2vec2.modeling_wav2vec2 import _compute_mask_indices

from polyfeed import masks

Draw = Callable[[], Any]

SHARE_TOLERANCE = 0.01
SECONDS_PER_REPEAT = 0.03


def cases(original: dict[str, Any]) -> dict[str, dict[str, Draw]]:
    def both(name: str, *args: Any, **kwargs: Any) -> dict[str, Draw]:
        functions = {"original": original[name], "polyfeed": getattr(masks, name)}
        return {who: partial(function, *args, **kwargs) for who, function in functions.items()}

    spans = (32, 750), None, 0.65, 10
    return {
        "spans, 32x750": both("compute_mask_indices", *spans)
        | {
            "fairseq 0.12.2": partial(data_utils.compute_mask_indices, *spans),
            "transformers": partial(_compute_mask_indices, (32, 750), 0.65, 10),
        },
        "seeded spans, 32x750": both("compute_mask_indices", *spans, seed=1, epoch=2, indices=torch.arange(32)),
        "1D blocks, 64x750": both("compute_block_mask_1d", (64, 750), 0.5, 5),
        "2D blocks, 192x64x8": both("compute_block_mask_2d", (192, 512), 0.8, 5, 0.07, True, img_shape=(64, 8)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("original")
    parser.add_argument("--repeats", type=int, default=20)
    args = parser.parse_args()
    if data_utils.compute_mask_indices.__module__.startswith("polyfeed"):
        raise SystemExit("unset POLYFEED_MASKS, or fairseq's row would time polyfeed")
    print(f"One thread of {use_one_thread()}\n")

    print(f"{'':22}{'':16}{'microseconds':>13}{'x original':>12}{'masked':>8}")
    for case, draws in cases(runpy.run_path(args.original)).items():
        shares = {who: np.mean([np.asarray(draw()).mean() for _ in range(100)]) for who, draw in draws.items()}
        same = not case.startswith("seeded") or np.array_equal(draws["original"](), draws["polyfeed"]())
        if not same or abs(shares["polyfeed"] - shares["original"]) > SHARE_TOLERANCE:
            raise SystemExit(f"{case}: polyfeed's masks are not the original's; masked shares: {shares}")
        best = least_times(draws, args.repeats, SECONDS_PER_REPEAT)
        for who, spent in best.items():
            print(f"{case:22}{who:16}{spent * 1e6:13,.1f}{best['original'] / spent:12.1f}{shares[who]:8.1%}")


if __name__ == "__main__":
    main()
