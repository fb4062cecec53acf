"""The geometry of sliding windows."""

import functools

import numpy as np

from aotc.ops.window import Window


def sums(window, image):
    return functools.reduce(np.add, (under for _, under in window.taps(image, fill=0)))


def test_trimming_keeps_every_tap_that_meets_the_input():
    rng, shrunk = np.random.default_rng(0), 0
    for _ in range(500):
        size, stride, dilation, length, before, after = rng.integers([1, 1, 1, 1, 0, 0], [9, 4, 3, 5, 9, 9]).tolist()
        window, image = Window((size,), (stride,), (dilation,), ((before, after),)), rng.integers(1, 99, (1, length, 1))
        if window.fits((length,)):
            np.testing.assert_array_equal(
                sums(trimmed := window.trimmed((length,)), image), sums(window, image), strict=True
            )
            shrunk += trimmed.size < window.size
    assert shrunk > 20


def test_a_window_far_wider_than_its_input_is_trimmed_to_it():
    assert Window((1 << 20,), (1,), (1,), (((1 << 19) - 1, 1 << 19),)).trimmed((3,)).size == (5,)
