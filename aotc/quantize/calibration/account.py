"""What quantizing did and what it cost, as data and in words."""

from dataclasses import dataclass

from aotc.problems import some
from aotc.quantize.calibration.observing import OUTLYING


@dataclass(frozen=True)
class LayerAccount:
    name: str
    operator: str
    precision: str
    macs: int
    snr_db: float | None  # of its result, with the error of all the layers before it
    error_share: float  # of the outputs' error that its own rounding causes
    cure: str | None  # the flag that removes most of that, for the worst layers


@dataclass(frozen=True)
class OutputAccount:
    name: str
    snr_db: float | None  # None for whole numbers
    greatest_error: float
    agreement: float | None  # the share of top classes, or of whole numbers, that are the float model's

    def __str__(self) -> str:
        if self.snr_db is None:
            return f"Output {self.name!r} is the float model's in {self.agreement:.1%} of its values."
        same = "" if self.agreement is None else f" and the same top class in {self.agreement:.1%} of the cases"
        return (
            f"Output {self.name!r} is within {self.greatest_error:.3g} of the float model's, with a signal-to-noise "
            f"ratio of {self.snr_db:.1f} dB{same}."
        )


@dataclass(frozen=True)
class Account:
    """Its figures are those of the calibration cases, less the outliers."""

    cases: int
    outliers: tuple[int, ...]  # their numbers, from 0
    goal_db: float
    reaches_goal: bool
    outputs: tuple[OutputAccount, ...]
    float_accuracy: float | None  # if the data has labels
    accuracy: float | None
    layers: tuple[LayerAccount, ...]
    equalized: tuple[str, ...]  # the layers that read rescaled channels
    warnings: tuple[str, ...]
    precise: tuple[str, ...] = ()  # the layers that have more bits for the sake of their small values

    @property
    def summary(self) -> tuple[str, ...]:
        lines = [f"Calibrated on {self.cases:,} case{'s' * (self.cases > 1)}. {self._precisions()}"]
        if self.outliers:
            lines.append(
                f"Left out as outliers, over {OUTLYING} times as large as the rest: case {some(self.outliers)}. "
                "Inputs like them will be clipped."
            )
        if self.precise:
            lines.append(f"Kept precise, since small values matter there as much as large ones: {some(self.precise)}.")
        lines += map(str, self.outputs)
        if self.accuracy is not None:
            lines.append(f"Accuracy on those cases is {self.accuracy:.1%}, and in float {self.float_accuracy:.1%}.")
        return tuple(lines)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.summary, *(f"Warning: {warning}" for warning in self.warnings))

    def _precisions(self) -> str:
        total, parts = sum(layer.macs for layer in self.layers), []
        for precision in dict.fromkeys(layer.precision for layer in self.layers):
            layers = [layer for layer in self.layers if layer.precision == precision]
            share = f" ({sum(layer.macs for layer in layers) / total:.0%} of the MACs)" if total else ""
            parts.append(f"{len(layers)} in {precision}{share}")
        return f"Layers: {', '.join(parts)}."
