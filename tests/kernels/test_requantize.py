"""Each rung and each proof against the reference, on staircases small enough to try every sum."""

from dataclasses import replace

import numpy as np
import pytest

from aotc.ir import DType
from aotc.kernels.requantize.averages import short_reciprocal
from aotc.kernels.requantize.division import BEND_SHIFT, FINE_BITS, RECIPROCAL_BITS, find_division
from aotc.kernels.requantize.ladder import Datapath, LeftShift, first_exact, place
from aotc.kernels.requantize.lines import fitted_lines, fixed_lines, offset_lines
from aotc.kernels.requantize.reduced import reduced_product
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Multiplier, Rounding, wrap_int32

LIMIT = 3000
EVERY_SUM = np.arange(-LIMIT, LIMIT + 1)[None, :]
RUNGS = [Rung.ONCE, Rung.TWICE_UP, Rung.TWICE_AWAY, Rung.DOUBLE, Rung.NEARLY_EVEN, Rung.EVEN]
DATAPATHS = [
    Datapath(),
    Datapath(least_shift=2),
    Datapath(left_shift=LeftShift.SHARED),
    Datapath(left_shift=LeftShift.NONE, largest_shift=6),
    Datapath(left_shift=LeftShift.NONE, least_shift=1, has_zero_points=True),
]


def staircase(reals, rounding=Rounding.DOUBLE, zero_point=0, low=None, dtype=DType.INT8, limit=LIMIT):
    multiplier, bound = Multiplier.of(np.array(reals)), np.full(len(reals), limit)
    clamp = dtype.limits[0] if low is None else low, dtype.limits[1]
    return Staircase(
        multiplier.mantissa, multiplier.exponent, rounding, dtype, zero_point, *clamp, -bound, bound, False
    )


def random_staircase(rng, rounding, dtype=DType.INT8, octaves=(-11, 3)):
    """Short mantissas make ties, and narrow ranges make constant channels."""
    reals = [
        *2 ** rng.uniform(*octaves, 8),
        *rng.choice([1, 1.25, 1.5], 4) * 2.0 ** rng.integers(*octaves, 4),
        0,
        2e-10,
    ]
    zero_point = int(rng.integers(-128, 100))
    stairs = staircase(reals, rounding, zero_point, rng.choice([None, zero_point, -50]), dtype)
    least, greatest = np.sort(rng.integers(-LIMIT, LIMIT, (2, len(reals))), axis=0)
    return replace(stairs, least_sum=least, greatest_sum=greatest)


def possible_sums(stairs):
    return np.clip(EVERY_SUM, stairs.least_sum[:, None], stairs.greatest_sum[:, None])


def columns(*arrays):
    return (each[:, None] for each in arrays)


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("limit", [LIMIT, 2**31 - 1])
def test_each_step_is_the_least_sum_that_reaches_its_level(rounding, limit):
    reals = [*np.geomspace(2.0**-32, 40 if limit == LIMIT else 0.99, 60), *2.0 ** np.arange(-32, 0), 0.75, 0.0]
    stairs = staircase(reals, rounding, zero_point=-17, limit=limit)
    steps, outputs = stairs.steps, stairs.levels + stairs.zero_point
    assert ((stairs.evaluate(steps) >= outputs) | (steps > limit)).all()
    assert ((stairs.evaluate(steps - 1) < outputs) | (steps == -limit)).all()


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
@pytest.mark.parametrize("rung", RUNGS)
def test_identities_and_proofs_agree_with_trying_every_sum(rung, dtype):
    rng, identical, wrong = np.random.default_rng(RUNGS.index(rung)), 0, 0
    for rounding in [*Rounding] * 3:
        stairs = random_staircase(rng, rounding, dtype)
        expected = stairs.evaluate(sums := possible_sums(stairs))
        for datapath in DATAPATHS:
            candidate = place(stairs, rung, datapath)
            is_right = (stairs.clamp(candidate.evaluate(sums)) == expected).all(axis=1)
            assert (is_right | ~candidate.identical_channels).all()
            if stairs.is_provable:
                np.testing.assert_array_equal(stairs.exact_channels(candidate.evaluate), is_right)
            assert is_right.all() or first_exact(stairs, {rung: datapath}) is None
            identical += (candidate.identical_channels & ~stairs.is_constant).sum()
            wrong += (~is_right).sum()
    assert identical and wrong


@pytest.mark.parametrize("size", [{"dtype": DType.INT16}, {"channels": 20_000}], ids=["int16", "wide"])
@pytest.mark.parametrize(
    ("real", "choices", "rung"),
    [
        (0.0123, {"rounding": Rounding.REDUCED}, Rung.ONCE),
        (0.0123, {"low": 0}, Rung.TWICE_UP),
        (0.0123, {}, Rung.TWICE_AWAY),
        (0.0123, {"rounding": Rounding.EVEN}, Rung.ONCE),
        (2.0**-7, {"rounding": Rounding.EVEN}, Rung.NEARLY_EVEN),
        (3 * 2.0**-7, {"rounding": Rounding.EVEN}, Rung.EVEN),
    ],
)
def test_a_staircase_too_large_to_prove_gets_a_rung_by_identity(size, real, choices, rung):
    stairs = staircase([real] * size.get("channels", 1), dtype=size.get("dtype", DType.INT8), limit=2**24, **choices)
    assert not stairs.is_provable
    assert first_exact(stairs, dict.fromkeys(RUNGS, Datapath())).rung is rung


def test_sums_that_overflow_the_datapath_are_refused():
    stairs, ladder = staircase([1.5], limit=2**28), {Rung.DOUBLE: Datapath(largest_sum=2**29)}
    assert first_exact(stairs, ladder, scale_bits=2)
    assert not first_exact(stairs, ladder, scale_bits=3)
    assert not first_exact(staircase([2.5], limit=2**28), ladder)
    assert not first_exact(staircase([0.01], Rounding.REDUCED, limit=2**31), {Rung.ONCE: Datapath()})


def test_only_the_models_own_steps_may_wrap_around():
    stairs = replace(staircase([40.0], limit=2**30), may_wrap=True)
    assert first_exact(stairs, dict.fromkeys(RUNGS, Datapath())).rung is Rung.DOUBLE


def test_fit_gives_exactly_the_addends_that_work():
    stairs = staircase([0.0123], low=0)
    least, greatest = stairs.fit(stairs.mantissa, shift := 31 - stairs.exponent)
    outputs = [(EVERY_SUM * stairs.mantissa + c) >> shift for c in (least - 1, least, greatest, greatest + 1)]
    assert [(stairs.clamp(each) == stairs.evaluate(EVERY_SUM)).all() for each in outputs] == [False, True, True, False]


@pytest.mark.parametrize("is_fixed", [False, True])
def test_fitted_lines_are_exact_in_32_bits(is_fixed):
    rng, fitted = np.random.default_rng(1), 0
    for rounding in [*Rounding] * 12:
        stairs, bits = random_staircase(rng, rounding, octaves=(-9, -3)), rng.integers(0, 3, 14)
        if lines := fixed_lines(stairs, 8, bits) if is_fixed else fitted_lines(stairs, bits, shift_bits=8):
            scale_bits, offset, multiplier, addend, shift = columns(*vars(lines).values())
            words = wrap_int32(((sums := possible_sums(stairs)) << scale_bits) + offset)
            outputs = wrap_int32((words * multiplier >> 32) + addend) >> shift
            np.testing.assert_array_equal(stairs.clamp(outputs), stairs.evaluate(sums))
            carried = (lines.offset & 0xFFFF, bits << lines.scale_bits) if is_fixed else (addend & 255, shift)
            np.testing.assert_array_equal(*carried)
            fitted += 1
    assert 0 < fitted < 36


def test_offset_lines_are_exact_in_32_bits():
    rng, fitted = np.random.default_rng(3), 0
    for rounding in [*Rounding] * 8:
        stairs = random_staircase(rng, rounding, octaves=(-12, 1))
        if lines := offset_lines(stairs, scale_bits=11, shift_bits=5):
            (offset, multiplier), sums = columns(*lines), possible_sums(stairs)
            levels = wrap_int32((sums << 11) + offset) * multiplier >> 32 >> (multiplier & 31)
            np.testing.assert_array_equal(stairs.clamp(levels + stairs.zero_point + 1), stairs.evaluate(sums))
            fitted += 1
    assert 0 < fitted < 24


def test_divisions_are_exact_in_32_bits():
    rng, found = np.random.default_rng(2), []
    for _ in range(30):
        reals, zero_point = 2 ** rng.uniform(-9, rng.choice([-3, 0.5]), 6), int(rng.integers(-128, 100))
        stairs = staircase(reals, list(Rounding)[rng.integers(3)], zero_point, low=rng.choice([zero_point, -128]))
        if division := find_division(stairs):
            first_step, span, reciprocal, error, edge = columns(*list(vars(division).values())[:-1])
            x, is_bent = EVERY_SUM - first_step, division.bend is not None
            product = x * reciprocal % 2**32
            guess = ((product >> RECIPROCAL_BITS) - (division.bend or 0)) % 2**32
            correction = (guess * error + edge - (guess >> BEND_SHIFT)) % 2**32 >> (
                edge & 255 if is_bent else FINE_BITS
            )
            level = stairs.low + 1 + ((product + correction) % 2**32 >> RECIPROCAL_BITS)
            outputs = np.select([x < 0, x >= span], [stairs.low, stairs.high], level)
            np.testing.assert_array_equal(outputs, stairs.evaluate(EVERY_SUM))
            found.append(is_bent)
    assert set(found) == {False, True}


@pytest.mark.parametrize(("limit", "sum_bits"), [(2**26, 32), (2**36, 64)])
def test_the_reduced_product_is_the_models_rounding(limit, sum_bits):
    rng = np.random.default_rng(3)
    stairs = staircase([*2 ** rng.uniform(0, 15, 20) / limit, 0], Rounding.REDUCED, dtype=DType.INT16, limit=limit)
    multiplier, shift = columns(*reduced_product(stairs, 2, sum_bits))
    sums = rng.integers(-limit, limit, (1, 2000))
    outputs = ((sums << 2) * multiplier >> 32 + shift) + 1 >> 1
    np.testing.assert_array_equal(stairs.clamp(outputs), stairs.evaluate(sums))
    assert reduced_product(stairs, 5, 32) is None
    assert reduced_product(replace(stairs, rounding=Rounding.DOUBLE), 2, sum_bits) is None


def test_the_reduced_product_rounds_to_even_where_no_sum_lands_on_a_tie():
    rng, limit = np.random.default_rng(4), 2**24
    stairs = staircase([*2 ** rng.uniform(-12, -2.1, 20), 0], Rounding.EVEN, dtype=DType.INT16, limit=limit)
    multiplier, shift = columns(*reduced_product(stairs))
    sums = rng.integers(-limit, limit, (1, 2000)) >> rng.integers(12, size=2000)
    np.testing.assert_array_equal(stairs.clamp((sums * multiplier >> 32 + shift) + 1 >> 1), stairs.evaluate(sums))
    assert reduced_product(replace(stairs, fraction=1, fraction_bits=2)) is None
    for ties_or_is_too_large in (2**-8, 0.3):
        assert reduced_product(staircase([ties_or_is_too_large], Rounding.EVEN, dtype=DType.INT16)) is None


def test_a_short_reciprocal_is_refused_where_it_is_too_coarse():
    assert short_reciprocal(64, fraction_bits=14)
    assert short_reciprocal(63, fraction_bits=1) is None
