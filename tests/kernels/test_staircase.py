from dataclasses import replace

import numpy as np
import pytest

from aotc.ir import DType
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Multiplier, Rounding

LIMIT = 40_000
EVERY_SUM = np.arange(-LIMIT, LIMIT + 1)[None, :]


def staircase(reals, rounding=Rounding.DOUBLE, zero_point=0, low=-128):
    multiplier, bound = Multiplier.of(np.array(reals)), np.full(len(reals), LIMIT)
    return Staircase(
        multiplier.mantissa, multiplier.exponent, rounding, DType.INT8, zero_point, low, 127, -bound, bound, False
    )


@pytest.mark.parametrize("rounding", Rounding)
def test_the_corners_are_on_both_sides_of_every_step(rounding):
    stairs = staircase([*np.geomspace(1e-6, 40, 30), 2.0**-7, 0.5, 1.0, 0.0], rounding, zero_point=-17)
    for outputs, corners in zip(stairs.evaluate(EVERY_SUM), stairs.corners[0], strict=True):
        before_steps = EVERY_SUM[0, np.flatnonzero(np.diff(outputs))]
        assert {*before_steps, *(before_steps + 1), -LIMIT, LIMIT} <= set(corners)


def test_the_proof_agrees_with_trying_every_sum():
    stairs = staircase(np.random.default_rng(0).uniform(0.002, 0.02, 40), Rounding.EVEN)
    short = np.round(stairs.mantissa * 2.0 ** (stairs.exponent - 8))[:, None].astype(np.int64)

    def formula(sums):
        return (sums * short + (1 << 22)) >> 23

    by_trial = (stairs.clamp(formula(EVERY_SUM)) == stairs.evaluate(EVERY_SUM)).all(axis=1)
    assert 0 < by_trial.sum() < len(by_trial)
    np.testing.assert_array_equal(stairs.exact_channels(formula), by_trial)


def test_fit_gives_exactly_the_addends_that_work():
    stairs = staircase([0.0123], low=0)
    multiplier, shift = stairs.mantissa, 31 - stairs.exponent
    least, greatest = stairs.fit(multiplier, shift)
    works = [
        stairs.is_exactly(lambda x, c=c: (x * multiplier + c) >> shift)
        for c in (least - 1, least, greatest, greatest + 1)
    ]
    assert works == [False, True, True, False]


@pytest.mark.parametrize(
    ("stairs", "has_one_step"),
    [
        (staircase([0.0123], zero_point=-128), True),
        (staircase([0.0123]), False),
        (staircase([0.0123], Rounding.EVEN), True),
        (staircase([2.0**-7], Rounding.EVEN), False),
        (replace(staircase([0.0123], zero_point=-128), may_wrap=True), False),
    ],
    ids=["relu", "negative outputs", "even", "even with ties", "overflow"],
)
def test_one_rounding_is_offered_only_where_it_is_exact(stairs, has_one_step):
    assert (stairs.one_step is not None) == has_one_step
