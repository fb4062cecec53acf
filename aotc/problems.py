"""What is wrong with a model: warnings, and the layers that cannot be imported, which one message names together."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from aotc.errors import InputError

Warn = Callable[[str], object]
_LAYERS_NAMED = 8  # for each problem


class LayersError(InputError):
    def __init__(self, message: str, reasons: Mapping[str, str]) -> None:
        super().__init__(message)
        self.reasons = reasons  # by the layer's name


class Problems:
    def __init__(self) -> None:
        self._layers: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._reasons: dict[tuple[str, str], str] = {}

    def __bool__(self) -> bool:
        return bool(self._layers)

    def add(self, code: str, layer: str, reason: str) -> None:
        self._layers[code, reason].append(layer)
        self._reasons.setdefault((code, layer), reason)

    def reason(self, code: str, layer: str) -> str | None:
        return self._reasons.get((code, layer))

    def raise_any(self) -> None:
        if self:
            lines = [
                f"  {code} in {some(list(dict.fromkeys(names)), _LAYERS_NAMED)}: {reason}"
                for (code, reason), names in self._layers.items()
            ]
            by_layer = {layer: reason for (_, layer), reason in self._reasons.items()}
            raise LayersError("\n".join(["These layers cannot be compiled:", *lines]), by_layer)


def some(items: Sequence[object], most: int = 6) -> str:
    """The first few for a sentence, and how many more there are."""
    return ", ".join(map(repr, items[:most])) + f" and {len(items) - most} more" * (len(items) > most)


def ignore(warning: str) -> None:
    """The `Warn` of a caller that has nobody to tell."""
