"""`decode.fit` for an image of any size, with Pillow's own arithmetic, so that it can be traced."""

import torch
from torch import Tensor, nn

from cautious._base.errors import CautiousError
from cautious.features.encoder import normalized
from cautious.features.spec import Transform

_ONE = 2.0**22  # Pillow's weights are whole multiples of 1 / this.


class Resizing(nn.Module):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        if transform.interpolation not in ("bilinear", "bicubic"):
            raise CautiousError(
                f"{transform.interpolation} resizing cannot be exported; choose another backbone."
            )
        self.transform = transform

    def forward(self, image: Tensor) -> Tensor:
        """From (height, width, 3) uint8 to the network's input."""
        return normalized(self.fitted(image)[None], self.transform)

    def fitted(self, image: Tensor) -> Tensor:
        transform = self.transform
        places = [torch.arange(side).double() for side in image.shape[:2]]
        given = torch.stack([one[-1] + 1 for one in places])
        scaled = torch.tensor(transform.scaled).double()
        if transform.resize != "squash":
            ratios = scaled / given
            down = ratios[0] > ratios[1] if transform.resize == "crop" else ratios[0] < ratios[1]
            target, side = scaled[0].where(down, scaled[1]), given[0].where(down, given[1])
            scaled = (given * target / side).floor().clamp(min=1)
        rows = self._weights(places[0], given[0], scaled[0], transform.height)
        columns = self._weights(places[1], given[1], scaled[1], transform.width)
        planes = image.permute(2, 0, 1).double()
        planes = _rounded(rows @ _rounded(planes @ columns.T))
        inside = (rows.sum(1)[:, None] * columns.sum(1) > 0)[:, :, None]
        return planes.permute(1, 2, 0).where(inside, given.new_tensor(transform.padding))

    def _weights(self, places: Tensor, given: Tensor, scaled: Tensor, size: int) -> Tensor:
        """(size, given) for one axis. The rows of any padding are 0."""
        kept = scaled.clamp(max=size)
        first = ((scaled - kept) / 2).round()
        start, stop = ((end * given / scaled).float() for end in (first, first + kept))
        step = (stop - start).double() / kept
        own = torch.arange(size).double()[:, None] - ((size - kept) / 2).floor()
        x = (places + 0.5 - (start + (own + 0.5) * step)).abs() / step.clamp(min=1)
        weights = (1 - x).clamp(min=0)
        if self.transform.interpolation == "bicubic":
            far = (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2)
            weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)
        weights = (weights / weights.sum(1, keepdim=True)).where((own >= 0) & (own < kept), 0.0)
        return (weights.abs() * _ONE + 0.5).floor() * weights.sign()


def _rounded(sums: Tensor) -> Tensor:
    return (sums / _ONE + 0.5).floor().clamp(0, 255)
