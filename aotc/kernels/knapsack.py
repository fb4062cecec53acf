"""Spends a budget on at most one of each layer's upgrades."""

from collections.abc import Sequence
from typing import NamedTuple

_STEPS = 256  # of the budget. Of the ways to spend within one step only the best is kept, which bounds the work.


class Upgrade(NamedTuple):
    price: int
    worth: float


class _Basket(NamedTuple):
    price: int
    worth: float
    last: "tuple[int, int, _Basket] | None" = None  # a layer, its upgrade, and the basket without that


def worthiest(upgrades: Sequence[Sequence[Upgrade]], budget: int) -> dict[int, int]:
    """Which upgrade each layer gets, if any. By worth for a byte, small ones could shut out one that is worth more."""
    wanted = {layer: max(range(len(own)), key=lambda i: own[i].worth) for layer, own in enumerate(upgrades) if own}
    if sum(upgrades[layer][index].price for layer, index in wanted.items()) <= budget:
        return wanted
    baskets = {0: _Basket(0, 0)}
    for layer in wanted:
        for before in list(baskets.values()):
            for index, (price, worth) in enumerate(upgrades[layer]):
                after = _Basket(before.price + price, before.worth + worth, (layer, index, before))
                step = -(-after.price * _STEPS // budget)
                if step <= _STEPS and (step not in baskets or after.worth > baskets[step].worth):
                    baskets[step] = after
    best, bought = max(baskets.values(), key=lambda each: each.worth), {}
    while best.last:
        layer, bought[layer], best = best.last
    return bought
