import pytest

from aotc.passes.pools import hoist_max_pools, separate_max_pools
from tests.support.passes import assert_rewrites

HEAD = "input %x: int8[1,4,4,2] {scale=0.5, zero_point=3}"
POOL = "size=(3, 3), strides=(2, 2), padding=((1, 1), (0, 1))"


def test_a_maximum_is_taken_before_a_rising_function_of_each_channel():
    gains = "const %g: int8[2] {scale=0.01} = [50, 127]"
    assert_rewrites(
        hoist_max_pools,
        f'{HEAD} {gains} %m = mul(%x, %g, scale=0.4) from "norm" %y = max_pool(%m, {POOL}) from "pool" output %y',
        f"""{HEAD} {gains} %x_pooled = max_pool(%x, {POOL}) from "pool"
        %y = mul(%x_pooled, %g, scale=0.4) from "norm" output %y""",
    )


@pytest.mark.parametrize(
    ("gains", "more"),
    [
        ("[2] {scale=0.01} = [50, -1]", ""),
        ("[4,1] {scale=0.01} = [1, 2, 3, 4]", ""),
        ("[2] {scale=0.01} = [1, 2]", "output %m"),
    ],
    ids=["a channel falls", "pixels differ", "the whole is needed"],
)
def test_otherwise_it_stays(gains, more):
    text = f"{HEAD} const %g: int8{gains} %m = mul(%x, %g, scale=0.4) %y = max_pool(%m, {POOL}) output %y {more}"
    assert_rewrites(hoist_max_pools, text)


def test_a_large_window_goes_down_and_then_across():
    head = "input %x: int8[1,9,12,2] {scale=0.5}"
    assert_rewrites(
        separate_max_pools,
        f'{head} %y = max_pool(%x, size=(7, 5), strides=(2, 1), padding=((3, 2), (1, 4))) from "pool" output %y',
        f"""{head} %y_columns = max_pool(%x, size=(7, 1), strides=(2, 1), padding=((3, 2), (0, 0))) from "pool"
        %y = max_pool(%y_columns, size=(1, 5), strides=(1, 1), padding=((0, 0), (1, 4))) from "pool" output %y""",
    )


@pytest.mark.parametrize("window", ["(3, 3), strides=(1, 1)", "(5, 5)", "(9, 11), strides=(1, 1)"])
def test_a_window_that_shares_few_columns_stays_whole(window):
    text = f"input %x: int8[1,9,12,2] {{scale=0.5}} %y = max_pool(%x, size={window}) output %y"
    assert_rewrites(separate_max_pools, text)
