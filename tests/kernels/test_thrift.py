import pytest

from aotc.kernels.thrift import Way, flash_bytes, thriftiest


def test_what_layers_share_is_counted_once():
    assert flash_bytes([Way(1, {"tile": 600, "a": 10}), Way(1, {"tile": 600, "b": 20})]) == 630


@pytest.mark.parametrize(("layers", "chosen"), [(2, 1), (4, 0)])
def test_code_stays_if_all_its_users_together_repay_it(layers, chosen):
    """No one of them would free a byte by leaving it."""
    ways = [Way(1000, {"long": 800}), Way(1200, {"short": 200})]
    assert thriftiest([ways] * layers, cycles_per_byte=1) == [chosen] * layers


def test_layers_take_up_a_general_tile_that_none_would_pay_for_alone():
    layers = [[Way(1000, {f"own {index}": 500}), Way(1100, {"general": 800})] for index in range(3)]
    assert thriftiest(layers, cycles_per_byte=1) == [1, 1, 1]
    assert thriftiest(layers, cycles_per_byte=0.1) == [0, 0, 0]


def test_a_small_layer_uses_the_code_that_a_large_one_has_paid_for():
    large = [Way(100_000, {"wide": 900}), Way(150_000, {"narrow": 400})]
    small = [Way(1000, {"narrow": 400}), Way(1100, {"wide": 900})]
    assert thriftiest([large, small], cycles_per_byte=1) == [0, 1]
