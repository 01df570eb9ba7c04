"""Savings on a CPU that move nothing but rounding."""

import ctypes
import math
import platform

import torch
from transformers.activations import GELUTanh

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_SLOPE = 2 * math.sqrt(2 / math.pi)


def tune_for_cpu(network: torch.nn.Module) -> None:
    """For a network in float32."""
    _keep_freed_memory()
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) is GELUTanh:
                setattr(module, name, _SigmoidGelu())


class _SigmoidGelu(torch.nn.Module):
    """GELU's tanh form, through (1 + tanh z) / 2 = sigmoid 2z. torch's tanh is slow on a CPU."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate = torch.addcmul(x.new_tensor(_SLOPE), x, x, value=0.044715 * _SLOPE)
        return gate.mul_(x).sigmoid_().mul_(x)


def _keep_freed_memory() -> None:
    """glibc otherwise hands each layer's activations back, and the next one faults them in."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
