"""Gives up cycles where that saves enough flash. Layers share code and tables, so they are weighed together."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Way:
    """To compute one layer."""

    cycles: float  # in a run of the model
    pieces: Mapping[str, int]  # the bytes of each function and array, by a name that all its users have for it


def flash_bytes(ways: Iterable[Way]) -> int:
    return sum({name: nbytes for way in ways for name, nbytes in way.pieces.items()}.values())


def thriftiest(layers: Sequence[Sequence[Way]], cycles_per_byte: float) -> list[int]:
    """A way for each layer, by its index, such that the cycles and the price of the flash add up to little.

    It starts from the first of each. No layer gains by leaving a piece that others hold on to, or by being the first to
    pay for one. So the layers that could use a piece choose together, as if it were forbidden and as if it were free.
    """
    search, concerned = _Search(layers, cycles_per_byte), defaultdict[str, list[int]](list)
    for layer, ways in enumerate(layers):
        for name in dict.fromkeys(name for way in ways for name in way.pieces):
            if not all(name in way.pieces for way in ways):
                concerned[name].append(layer)
    while sum(search.improve(each, {name: price}) for name, each in concerned.items() for price in (math.inf, 0)):
        pass
    return search.chosen


class _Search:
    def __init__(self, layers: Sequence[Sequence[Way]], cycles_per_byte: float) -> None:
        self._layers, self._cycles_per_byte = layers, cycles_per_byte
        self._users = Counter(name for ways in layers for name in ways[0].pieces)
        self.chosen = [0] * len(layers)

    def improve(self, layers: Sequence[int], prices: Mapping[str, float]) -> bool:
        """Lets the layers choose again with some pieces at other prices, and keeps that if it truly gains."""
        before = [self.chosen[layer] for layer in layers]
        gain = sum(map(self._leave, layers))
        for layer in layers:
            costs = [self._cost(way, prices) for way in self._layers[layer]]
            gain -= self._take(layer, costs.index(min(costs)))
        if gain >= 1:
            return True
        for layer, way in zip(layers, before, strict=True):
            self._leave(layer)
            self._take(layer, way)
        return False

    def _cost(self, way: Way, prices: Mapping[str, float]) -> float:
        unpaid = ((name, nbytes) for name, nbytes in way.pieces.items() if not self._users[name])
        return way.cycles + sum(prices.get(name, self._cycles_per_byte * nbytes) for name, nbytes in unpaid)

    def _leave(self, layer: int) -> float:
        way = self._layers[layer][self.chosen[layer]]
        self._users.subtract(way.pieces.keys())
        return self._cost(way, {})

    def _take(self, layer: int, index: int) -> float:
        cost = self._cost(way := self._layers[layer][index], {})
        self._users.update(way.pieces.keys())
        self.chosen[layer] = index
        return cost
