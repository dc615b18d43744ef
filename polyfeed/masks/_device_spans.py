"""Span masks drawn inside a model, on its device and with no host synchronisation."""

import torch


def draw_span_mask(lengths: torch.Tensor, width: int, probability: float, span: int) -> torch.Tensor:
    """(B, width) bool, from torch's generator, which fairseq seeds for each update.

    As in wav2vec 2.0, a row of n frames gets ``probability * n / span`` distinct starts, rounded at random, and spans
    may overlap. Padding is never masked, and no single span covers a whole row.
    """
    device = lengths.device
    spans = (lengths - 1).clamp(1, span)[:, None]
    counts = (probability * lengths[:, None] / spans + torch.rand(len(lengths), 1, device=device)).floor()
    frames = torch.arange(width, device=device)
    can_start = (frames + spans <= lengths[:, None]) & (lengths[:, None] > 1)
    ranks = torch.rand(len(lengths), width, device=device).masked_fill(~can_start, 2).argsort(dim=1).argsort(dim=1)
    begun = ((ranks < counts) & can_start).cumsum(dim=1)
    ended = begun.gather(1, (frames - spans).clamp(min=0)) * (frames >= spans)
    return begun > ended
