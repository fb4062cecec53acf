"""Generated graphs and options through every pass, plan and core. `./dev soak` runs long; AOTC_SEED picks others."""

import os

import pytest

from aotc.compiler.pipeline import PASSES
from aotc.kernels.catalogue import PORTABLE, kernels_in
from aotc.targets import tuned_kernels
from aotc.targets.cores import find_target
from tests.support.differential import bundle
from tests.support.differential.campaign import run_trials
from tests.support.differential.trials import Trial, kernel_label
from tests.support.fuzz import is_soaking
from tests.support.handwritten import require_tools_for
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly

# How many trials to run: quickly, and when soaking.
COUNTS = {
    "host": (50, 5000),
    **dict.fromkeys(["cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x"], (10, 400)),
    "rv32imafc": (16, 400),  # few graphs have floats
    "cortex-m7": (8, 400),  # whose code is reordered most
    **dict.fromkeys(["cortex-m3", "cortex-m33", "cortex-m85", "rv32imac"], (0, 50)),
    **dict.fromkeys(["cortex-m23", "cortex-m33-nodsp", "cortex-m4-nofp"], (0, 50)),
}


def kernels_of(core):
    factories = kernels_in(PORTABLE) if core == "host" else tuned_kernels(find_target(core))
    return set(map(kernel_label, factories)) - {"portable.Custom()"}


@pytest.mark.soak
@pytest.mark.parametrize("core", [core for core in COUNTS if COUNTS[core][is_soaking()]])
def test_generated_models_equal_the_reference(core):
    count = COUNTS[core][is_soaking()]
    first = int(os.environ.get("AOTC_SEED", 0)) * 100_000
    faults, reached = run_trials(core, range(first, first + count))
    print(*(f"{times:5} {kind} {name}" for (kind, name), times in sorted(reached.items())), sep="\n")
    assert not faults, "\n\n".join(f"random_trial({core!r}, {seed}): {fault}" for seed, fault in faults.items())
    assert reached["outputs", "varied"] > reached["outputs", "flat"]
    if core == "host" and is_soaking():
        assert not {name for name in kernels_of(core) if not reached["kernel", name]}
        assert not {each.__name__ for each in PASSES if not reached["pass", each.__name__]}


@pytest.mark.parametrize(
    "text",
    [
        """input %x: int8[1,1,8,2] {scale=0.1}
        %y = average_pool(%x, size=(1, 3), padding=((0, 0), (1, 2)), counted_padding=((0, 0), (1, 1)),
            rounding=even)""",
        """input %x: int32[1,2,3] {scale=(0.1, 0.2, 0.3), axis=2}  %y = transpose(%x, permutation=(0, 2, 1))""",
        """input %x: float32[1,3,2,2]  %t = transpose(%x, permutation=(0, 2, 3, 1))  %y = cast(%t, dtype=int8)""",
        """input %x: int8[2,3,3,2] {scale=0.1}  const %w: int8[2,1,1,2] {scale=(0.1, 0.2), axis=0} = [1, 2, 3, -4]
            %s = conv2d(%x, %w)  %y = dequantize(%s)""",
        """input %x: float32[1,6,8]  %y = max_pool(%x, size=(2,), strides=(1,), dilations=(2,))""",
        """input %x: float32[1,9,1,4]  %y = max_pool(%x, size=(3, 1), strides=(1, 1), dilations=(2, 1))""",
        """input %x: float32[1,1,9,4]  %y = max_pool(%x, size=(1, 3), strides=(1, 1), dilations=(1, 2))""",
        """input %x: int8[1,4] {scale=0.1}  %f = dequantize(%x)  %c = unary(%f, function=cos)
            %q = quantize(%c, scale=0.01)  %y = cast(%q, dtype=uint64)""",
    ],
    ids=[
        "counted padding along time",
        "a transpose of several scales",
        "a conversion with no parameters",
        "a batch of sums with several scales",
        "a dilated pool of short rows",
        "a dilated pool of one column",
        "a dilated pool along time",
        "a table of uint64",
    ],
)
def test_the_least_case_of_each_fault_that_was_found(text):
    assert_compiles_exactly(graph_of(f"{text} output %y"))


def test_a_loop_whose_body_only_moves_data_is_planned_for_a_flash_cache():
    body = "input %step: int8[1,4]  %same = reshape(%step, shape=(1, 2, 2))  output %same"
    graph = graph_of(f"input %x: int8[1,3,4]  %y = loop(%x, steps=3, carried=0, body={{ {body} }})  output %y")
    assert_compiles_exactly(graph, "cortex-m0plus", {"board": "pico"})


@pytest.mark.parametrize(
    ("core", "misbehaviour", "verdict"),
    [
        ("host", "((char *)arena)[@_ARENA_BYTES] = 0;", "heap-buffer-overflow"),
        ("host", "*(char *)@_output0(arena) ^= 1;", "differ"),
        ("cortex-m4", "((char *)arena)[-1] = 0;", "wrote outside"),
        ("cortex-m4", "volatile char deep[@_STACK_BYTES]; deep[0] = 1, (void)deep[0];", "the stack took"),
        ("rv32imc", '__asm__ volatile("lw zero, 1(%0)" : : "r"(arena));', "misaligned"),
    ],
)
def test_a_fault_is_found_and_laid_to_the_right_model(core, misbehaviour, verdict):
    require_tools_for(find_target(core))
    graph = graph_of("input %x: int8[2,3]  %y = relu(%x)  output %y")
    innocent, guilty = (Trial(core, seed, graph, {}) for seed in (0, 1))
    files, code = guilty.built.fit.emitter.files, misbehaviour.replace("@_o", "m1_o").replace("@", "M1")
    files["m1.c"] = f"#define M1_YIELD() {{ {code} }}\n{files['m1.c']}"
    faults = bundle.run_bundle([innocent, guilty], find_target(core), cflags="-fsanitize=address" * (core == "host"))
    assert list(faults) == [1] and verdict in faults[1]
