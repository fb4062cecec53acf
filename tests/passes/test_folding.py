from aotc.passes.folding import fold_constants, remove_dead_code
from tests.support.passes import assert_rewrites

X = "input %x: int8[1,4] {scale=0.5, zero_point=0}"


def test_a_constant_expression_becomes_a_constant():
    assert_rewrites(
        fold_constants,
        f"""{X}
        const %c: int8[4] {{scale=0.5, zero_point=0}} = [-3, -1, 2, 5]
        %r = relu(%c)
        %k = reshape(%r, shape=(1, 4))
        %y = add(%x, %k, scale=1.0)
        output %y""",
        f"""{X}
        const %k: int8[1,4] {{scale=0.5, zero_point=0}} = [0, 0, 2, 5]
        %y = add(%x, %k, scale=1.0)
        output %y""",
    )


def test_unread_nodes_and_idle_ones_go():
    assert_rewrites(
        remove_dead_code,
        f"""{X}
        %unread = relu(%x)
        %a = reshape(%x, shape=(2, 2))
        %b = reshape(%a, shape=(1, 4))
        %c = clamp(%b, low=-128, high=127)
        %y = clamp(%c, low=-128, high=126)
        output %y""",
        f"""{X}
        %y = clamp(%x, low=-128, high=126)
        output %y""",
    )


def test_an_output_keeps_its_name_when_its_node_goes():
    assert_rewrites(remove_dead_code, f"{X} %y = reshape(%x, shape=(1, 4)) output %y", f'{X} output %x as "y"')
