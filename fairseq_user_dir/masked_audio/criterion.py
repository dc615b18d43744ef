"""``masked_reconstruction``: the mean squared error over masked cells that are no padding."""

from typing import Any

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor

from fairseq_user_dir.masked_audio.model import spectrum_mean


@register_criterion("masked_reconstruction", dataclass=FairseqDataclass)
class MaskedReconstructionLoss(FairseqCriterion):
    """``mean_loss`` is the loss of predicting each clip's own mean spectrum, which takes knowing the masked cells."""

    def __init__(self, task: Any) -> None:
        super().__init__(task)

    def forward(self, model: Any, sample: Any, reduce: bool = True) -> tuple[Tensor, Tensor, dict[str, Any]]:
        inputs = sample["net_input"]
        clips = len(inputs["source"])
        predicted = model(**inputs).float().unflatten(0, (clips, -1))
        cells = model.cells(inputs["source"]).float()
        content = ~inputs["padding_mask"].view(*cells.shape[:3], 1, 1)
        scored = inputs["precomputed_mask"].view(*predicted.shape[:4]) & content[:, None, ..., 0, 0]

        def error(guess: Tensor) -> Tensor:
            return ((guess - cells[:, None]).square().mean(dim=(-2, -1)) * scored).sum()

        loss, size = error(predicted), scored.sum()
        with torch.no_grad():
            log = {"loss": loss.clone(), "mean_loss": error(spectrum_mean(cells, content)[:, None])}
        return loss, size, log | {"ntokens": size.clone(), "nsentences": clips}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        cells = float(sum(log.get("ntokens", 0) for log in logging_outputs))
        for name in ("loss", "mean_loss"):
            total = float(sum(log.get(name, 0) for log in logging_outputs))
            metrics.log_scalar(name, total / (cells or 1), cells, round=5)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
