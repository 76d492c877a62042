"""The cost model of §5.8 of the theft paper, as printed."""

from dataclasses import dataclass

from wattveil_protocol.model import count_parameters

# The paper trains layers of 256 and 128, yet counts FLOPs for two layers of this width.
_HIDDEN = 64
# The middle of its range, 3 to 4.
_KAPPA = 3.5


@dataclass(frozen=True)
class PaperModel:
    """The theft paper's FLOPs and bytes for a network of these widths."""

    widths: tuple[int, ...]

    @property
    def parameters(self) -> int:
        """It leaves out the last layer's biases."""
        return count_parameters(self.widths) - self.widths[-1]

    @property
    def inference_flops(self) -> int:
        """Eq. 38."""
        return 2 * _HIDDEN * (self.widths[0] + _HIDDEN + self.widths[-1])

    def training_flops(self, rows: int) -> float:
        """Eq. 39 and 40. Eq. 41 adds this up over a round's devices."""
        return _KAPPA * rows * self.inference_flops

    @property
    def bytes_each_way(self) -> int:
        """Eq. 42, for one device and round."""
        return 4 * self.parameters
