import itertools

import numpy as np

from aotc.kernels.knapsack import Upgrade, worthiest


def test_a_large_upgrade_is_not_shut_out_by_better_value():
    small = [Upgrade(6, 800), Upgrade(10, 1050)]
    assert worthiest([small, small, [], [Upgrade(23, 950)]], 36) == {0: 0, 1: 0, 3: 0}


def test_it_finds_the_best_that_the_budget_buys():
    rng = np.random.default_rng(0)
    for _ in range(100):
        layers = [[Upgrade(*rng.integers(1, 60, 2).tolist()) for _ in range(rng.integers(3))] for _ in range(5)]
        budget = int(rng.integers(1, 200))
        bought = [layers[layer][index] for layer, index in worthiest(layers, budget).items()]
        ways = [np.sum(way, axis=0) for way in itertools.product(*([Upgrade(0, 0), *each] for each in layers))]
        assert sum(each.price for each in bought) <= budget
        assert sum(each.worth for each in bought) == max(worth for price, worth in ways if price <= budget)
