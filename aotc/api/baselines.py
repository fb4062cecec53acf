"""The figures that `check` saves, and whether saved ones are of the model at hand."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from aotc.api.profiling import LayerCost
from aotc.errors import InputError
from aotc.records import Count, Share, read_versioned, to_record
from aotc.saving import save_bytes

_VERSION = 3  # which added the layers' stalls
_ALIKE = 0.8  # retraining changes a layer's size a little, since it changes which channels can be removed


@dataclass(frozen=True)
class Measurement:
    """What a baseline file holds."""

    board: str
    flash: Count  # the linked image, the agent included
    ram: Count  # its static data, and the deepest stack
    cycles: Count
    unit: str  # of `cycles`
    layers: tuple[LayerCost, ...]
    # Of each input and output. Version 1 has neither.
    input_elements: tuple[Count, ...] = ()
    output_elements: tuple[Count, ...] = ()
    accuracy: Share | None = None  # if the data had labels


def read_baseline(path: Path) -> Measurement:
    if not path.exists():
        raise InputError(f"The baseline {path} does not exist. Make it with --save-baseline.")
    return to_record(Measurement, read_versioned(path, _VERSION), path)


def write_baseline(path: Path, measurement: Measurement) -> None:
    save_bytes(path, (json.dumps({"version": _VERSION} | asdict(measurement), indent=2) + "\n").encode())


def require_comparable(earlier: Measurement, now: Measurement, path: Path | str) -> None:
    if (earlier.board, earlier.unit) != (now.board, now.unit):
        raise InputError(
            f"{path} holds {earlier.unit} on {earlier.board}, and this check measured {now.unit} on {now.board}. "
            "Keep a baseline for each, with --save-baseline."
        )
    if earlier.accuracy is not None and now.accuracy is None:
        raise InputError(f"{path} holds an accuracy, and this check has no labels. Give its cases with --input.")
    if difference := _why_another_model(earlier, now):
        raise InputError(
            f"{path} is the baseline of another model: {difference}. Give this model's own, or make it with "
            "--save-baseline and no --baseline."
        )


def _why_another_model(earlier: Measurement, now: Measurement) -> str | None:
    """Training again may rename every layer, and an edit may add, drop or resize some."""
    if earlier.output_elements:
        if _boundary(earlier) != _boundary(now):
            return f"that one takes {_boundary(earlier)}, and this one {_boundary(now)}"
        if [each.operator for each in earlier.layers] == [each.operator for each in now.layers]:
            return None
    old, new = ([each for each in layers if each.macs] or layers for layers in (earlier.layers, now.layers))
    # A few names in common say nothing, since frameworks number their layers alike.
    is_named_alike = [(each.name, each.operator) for each in old] == [(each.name, each.operator) for each in new]
    if is_named_alike or 2 * _alike_in_size(old, new) >= max(len(old), len(new)):
        return None
    return "it has other layers, most of them of other sizes"


def _boundary(measurement: Measurement) -> str:
    return f"{list(measurement.input_elements)} elements to {list(measurement.output_elements)}"


def _alike_in_size(old: Sequence[LayerCost], new: Sequence[LayerCost]) -> int:
    """How many layers can be paired off, the largest first."""
    these, those = (sorted((each.operator, each.macs, each.weight_bytes) for each in side) for side in (old, new))
    pairs = 0
    while these and those:
        (operator, *sizes), (other, *others) = these[-1], those[-1]
        if operator == other and all(min(pair) >= _ALIKE * max(pair) for pair in zip(sizes, others, strict=True)):
            del these[-1], those[-1]
            pairs += 1
        else:
            (these if these[-1] > those[-1] else those).pop()
    return pairs
