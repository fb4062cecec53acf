"""Finds where an arithmetic progression first enters a window, modulo some number."""


def first_in_window(step: int, start: int, modulus: int, width: int) -> int | None:
    """The least n >= 0 for which `(start + n * step) % modulus < width`, in logarithmic time."""
    if width <= 0:
        return None
    if start % modulus < width:
        return 0
    low = -start % modulus
    return _first_between(step % modulus, modulus, low, low + width - 1)


def _first_between(step: int, modulus: int, low: int, high: int) -> int | None:
    """The least n with `low <= n * step % modulus <= high`, for 0 < low <= high < modulus."""
    if step == 0:
        return None
    direct = -(-low // step)
    if direct * step <= high:
        return direct
    # The window lies between two multiples of the step. How often to wrap is the same problem, modulo the step.
    wraps = _first_between(modulus % step, step, -high % step, -low % step)
    return None if wraps is None else -(-(low + wraps * modulus) // step)
