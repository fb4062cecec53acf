import numpy as np
import pytest

from aotc.kernels.literals import array_lines


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_an_array_is_printed_with_every_value_in_order(dtype):
    values = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
    assert [int(word) for word in array_lines(values).split(",")[:-1]] == values.tolist()


@pytest.mark.parametrize(("count", "lengths"), [(1, [1]), (24, [24]), (25, [24, 1]), (48, [24, 24])])
def test_bytes_fill_indented_lines(count, lengths):
    assert array_lines(np.ones(count, bool)) == "\n".join("   " + " 1," * length for length in lengths)
