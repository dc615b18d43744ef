"""Torch's DDP waits for a gradient of every parameter, and a stage or a step may use only some."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class _Touch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.parameters = len(tensors) - count
        return tuple(tensor.view_as(tensor) for tensor in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *gradients, *[None] * ctx.parameters


def touch_all(outputs: dict[str, Tensor], parameters: Iterable[Tensor]) -> dict[str, Tensor]:
    """Makes a backward pass from any output reach every parameter. It adds no gradient and no arithmetic."""
    if not (torch.is_grad_enabled() and torch.distributed.is_initialized()):
        return outputs
    return dict(zip(outputs, _Touch.apply(len(outputs), *outputs.values(), *parameters), strict=True))
