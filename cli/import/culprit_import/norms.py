"""Weight norm and spectral norm. PyTorch has each as a hook, which a config has too, and as a parametrization."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

HOOKS = {WeightNorm: "weight_norm", SpectralNorm: "spectral_norm"}


def hooked_norms(module: nn.Module) -> list[tuple[str, dict[str, Any]]]:
    """The functions of nn.utils that were applied to it, with their arguments."""
    hooks = module._forward_pre_hooks.values()
    return [(HOOKS[type(hook)], vars(hook)) for hook in hooks if type(hook) in HOOKS]


def weight_norm(direction: Any, length: Any, dim: int, rank: int) -> Any:
    """The parametrization, in ops that a config has. A `dim` of -1 stands for none."""
    if rank == 1 and dim == 0:
        return direction.sign() * length
    axes = [axis for axis in range(rank) if dim == -1 or axis != dim % rank]
    return direction * (length / torch.linalg.vector_norm(direction, dim=axes, keepdim=True))


def spectral_norm(norm: Any, weight: Any) -> Any:
    """The same for the `forward` of the other."""
    if "_u" not in norm._buffers:
        return F.normalize(weight, dim=0, eps=norm.eps)
    matrix = weight.movedim(norm.dim, 0).flatten(1)
    with torch.no_grad():
        for _ in range(norm.n_power_iterations if norm.training else 0):
            norm._u.copy_(F.normalize(matrix @ norm._v, dim=0, eps=norm.eps))
            norm._v.copy_(F.normalize(norm._u @ matrix, dim=0, eps=norm.eps))
    return weight / (norm._u.clone() @ (matrix @ norm._v.clone()))
