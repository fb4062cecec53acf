"""The formulas that an epilogue may compute."""

from enum import StrEnum


class Rung(StrEnum):
    """Roughly from the cheapest. The high word of a product is its bits from 31 up."""

    # These fit their constants to the steps of the staircase, and so need one that `is_provable`.
    FIXED_LINE = "fixed"  # a line whose shift is in the code: `lines.fixed_lines` and `level_lines`
    LINE = "line"  # one rounding, by whatever addend makes it exact: `lines.fitted_lines`
    DIVISION = "divide"  # a quotient by the width of a step, in products of 32 bits: `division.find_division`

    # These keep the model's multiplier, and `ladder.first_exact` picks among them.
    ONCE = "once"  # one rounding, with ties up
    TWICE_UP = "twice_up"  # to the high word and then by the shift, both with ties up
    TWICE_AWAY = "twice_away"  # the same, less one in between if negative: right only where there is a shift
    DOUBLE = "double"  # TFLite's two roundings as they stand, with any shift, and wrapping around as they do
    NEARLY_EVEN = "nearly_even"  # ties to even, as far as the high word and one bit below it can tell a tie
    EVEN = "even"  # ONNX's one rounding, with ties to even

    # And this one is for sums of up to 48 bits too.
    REDUCED = "reduced"  # one rounding, as TFLite's 16x8 layers have: `reduced.reduced_product`
