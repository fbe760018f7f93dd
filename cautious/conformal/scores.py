"""Conformity scores: (n, n_classes) in, the same shape out, and higher is more typical."""

import math

import torch
from torch import Tensor

from cautious._base.tracing import TRACED


def log_add(left: Tensor, right: Tensor | float) -> Tensor:
    """`logaddexp`, by operations that round the same way wherever a row stands in its batch."""
    right = torch.as_tensor(right, dtype=left.dtype, device=left.device).expand_as(left)
    return torch.stack([left, right]).logsumexp(0)


def contrast(log_density: Tensor, log_total: Tensor, log_floor: float) -> Tensor:
    """`log p̂(x|y) - log(p̂(x) + ε)`: a posterior inside the data, and the density outside.

    log_total: (n, 1) log p̂(x), the sum over classes; log_floor: log ε.
    """
    return log_density - log_add(log_total, log_floor)


def gated(probabilities: Tensor, log_total: Tensor, log_floor: float) -> Tensor:
    """Any classifier's probabilities times `p̂(x) / (p̂(x) + ε)`."""
    return probabilities * contrast(log_total[:, None], log_total[:, None], log_floor).exp()


def top_two(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's first best column, its value and the runner-up's (-∞ if there is none)."""
    top, best = values.max(1)
    second = values.scatter(1, best[:, None], -math.inf).amax(1)
    return best, top, second


def margin(probabilities: Tensor) -> Tensor:
    """A class's probability less the highest other one (Linusson et al. 2018, Eq. 2, negated)."""
    best, top, second = top_two(probabilities.double())
    return (probabilities - top[:, None]).scatter_(1, best[:, None], (top - second)[:, None])


def adaptive(probabilities: Tensor, draws: Tensor | None, penalty: float, free: int) -> Tensor:
    """Minus the probability of the classes that come before it (APS, Romano et al. 2020).

    With `draws`, (n,) uniform, a random part of the class's own probability counts too. Were all of
    it to count, a sure class would score as low as an impossible one. `penalty` is added for each
    place beyond the first `free` (RAPS, Angelopoulos et al. 2021).
    """
    ordered, order = (
        probabilities.topk(probabilities.shape[1])  # In ONNX, this is stable.
        if TRACED.get()
        else probabilities.sort(dim=1, descending=True, stable=True)
    )
    mass = ordered.cumsum(1, dtype=torch.float64)
    mass -= ordered if draws is None else ordered * draws[:, None]
    places = torch.arange(1, mass.shape[1] + 1, dtype=mass.dtype, device=mass.device)
    mass += penalty * (places - free).clamp(min=0)
    return torch.empty_like(mass).scatter_(1, order, mass.neg_())
