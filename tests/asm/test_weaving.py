"""The search for an order of Helium code. The tiles' own tests show that it keeps their results."""

from aotc.asm import Function
from aotc.asm.helium import HELIUM, LOAD_WORDS, STORE_WORDS, hardware_loop, vector
from aotc.asm.weaving import as_if_woven, weave


def squares(spare):
    """Eight vectors a trip, each in the register that the one before it had. One vector lives across the loop."""
    asm = Function(HELIUM, "squares", ("const int32_t *in", "int32_t *out"), "Squares and adds.")
    source, out = asm.arguments
    asm.stores_apart = True
    asm("vmov.i32", addend := vector(asm, "addend"), 3)
    others = [vector(asm, "values") for _ in range(spare)]
    for each in others:
        asm("vmov.i32", each, 0)
    with hardware_loop(asm, 100):
        for _ in range(8):
            asm.stream(LOAD_WORDS, values := others[0], source)
            asm("vmul.i32", values, values, values)
            asm("vadd.i32", values, values, addend)
            asm.stream(STORE_WORDS, values, out)
    return asm.finish(is_in_order=True)


def test_renaming_lets_the_pipes_alternate():
    written = squares(spare=3)
    assert written.cycles() > 100 * 8 * 5
    assert weave(written).cycles() < 100 * 8 * 4.5
    assert abs(as_if_woven(written).cycles() / weave(written).cycles() - 1) < 0.1


def test_only_registers_that_were_saved_are_used_and_a_carried_one_is_kept():
    for spare in (1, 3):
        loop = max(weave(squares(spare)).blocks, key=lambda block: len(block.instructions))
        written = {name for each in loop.instructions for name in each.writes if name.startswith("q")}
        assert written == {f"q{1 + index}" for index in range(spare)}
