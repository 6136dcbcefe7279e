from typing import Any

from torch import Tensor, nn

import dalsegno
from dalsegno.methods import Composer


class Scaled(Composer):
    """The composer, with its loss on another scale."""

    class Objective(dalsegno.Options):
        scale: float = 0.5
        """What the loss is multiplied by."""

    def loss(self, model: nn.Module, batch: Any) -> dict[str, Tensor]:
        sums = super().loss(model, batch)
        return {name: self.spec.objective.scale * total for name, total in sums.items()}
