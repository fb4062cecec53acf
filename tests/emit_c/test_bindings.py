import importlib.util
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import aotc
from aotc.ops.reference import Reference
from aotc.ops.tolerance import Spread
from tests.support.commands import float_classifier
from tests.support.graphs import random_inputs
from tests.support.passes import graph_of
from tests.support.tools import require

HOSTILE_NAME = json.dumps('*/ """ \' \n<script> {{ 7 * 7 }} [bold] é \\')
LAYERS = f"""
    input %{HOSTILE_NAME}: int8[1,5,3,2] {{scale=0.05f, zero_point=-3}}
    const %w: int8[4,3,3,2] {{scale=0.004, zero_point=0}} = random(seed=1)
    %c = conv2d(%{HOSTILE_NAME}, %w) | requantize(scale=0.1)"""
STATELESS = f"{LAYERS} %p = max_pool(%c, size=(3, 1)) output %c as {HOSTILE_NAME} output %p"
STATEFUL = f"""{LAYERS} state %h: int8[1,3,1,4] {{scale=0.125, zero_point=0}} = 5
    %y = add(%c, %h, scale=0.125) next %h = %y output %y output %h"""
RUNS = 3


@pytest.fixture(
    params=[(STATELESS, False), (STATEFUL, False), (STATEFUL, True)], ids=["stateless", "stateful", "streamed"]
)
def model(request, tmp_path):
    """Compiled for a microcontroller, with its inputs, and the reference's outputs for each run."""
    text, streams = request.param
    graph, rng = graph_of(text), np.random.default_rng(0)
    aotc.compile(graph, tmp_path, target="cortex-m4", name="net", bindings=["cpp,rust", "python"], stream_input=streams)
    inputs, reference = np.stack([random_inputs(rng, graph)[0] for _ in range(RUNS)]), Reference(graph)
    return inputs, [reference.run([x]) for x in inputs], streams


@pytest.mark.parametrize("name", ["random", "ctypes", "numpy", "lambda"])
def test_a_python_module_hides_no_other(tmp_path, name):
    compiled = aotc.compile(graph_of(STATELESS), tmp_path, target="host", name=name, bindings="python")
    assert f"{name}_model" in compiled.notes[-1] and not (tmp_path / f"{name}.py").exists()
    succeed(tmp_path, sys.executable, "-c", f"import {name}_model as net; net.Model()")


@pytest.mark.parametrize("name", ["std", "class", "Self"])
def test_no_name_clashes_in_cpp_or_rust(tmp_path, name):
    aotc.compile(graph_of(STATELESS), tmp_path, target="host", name=name, bindings="cpp,rust")
    (tmp_path / "use.cpp").write_text(f'#include "{name}.hpp"\n{name}_model::Arena<> arena; {name}_model model(arena);')
    succeed(tmp_path, "g++", "-std=c++17", "-I.", "-fsyntax-only", "use.cpp")
    succeed(tmp_path / f"{name}-rs", "cargo", "check", "--offline")


def attempt(folder, *command):
    require(command[0])
    environment = os.environ | {"RUSTFLAGS": "-D warnings"}
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, env=environment)


def succeed(folder, *command):
    done = attempt(folder, *command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def numbers(outputs):
    return [str(value) for run in outputs for array in run for value in array.ravel()]


def test_cpp(tmp_path, model):
    inputs, outputs, streams = model
    cases = str(inputs.reshape(RUNS, -1).tolist()).replace("[", "{{").replace("]", "}}")[1:-1]
    source = "[&](int y) { ROW row; std::memcpy(row.data(), &x[6 * y], 6); return row; }" if streams else "x"

    def main(input_type, row_type):
        (tmp_path / "main.cpp").write_text(f"""#include <cstdio>\n#include "net.hpp"
            static const {input_type} cases[] = {cases};
            int main() {{
                static net_model::Arena<> arena;
                net_model model(arena);
                net_model::Output0 a; net_model::Output1 b;
                for (const auto &x : cases) {{
                    model.run({source.replace("ROW", row_type)}, a, b);
                    for (int value : a) std::printf("%d ", value);
                    for (int value : b) std::printf("%d ", value);
                }}
            }}""")
        return (
            "g++",
            "-std=c++17",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-fno-exceptions",
            "main.cpp",
            "net.o",
            "net_weights.o",
        )

    succeed(tmp_path, "cc", "-c", "net.c", "net_weights.c")
    succeed(tmp_path, *main("net_model::Input0", "net_model::Row"))
    assert succeed(tmp_path, str(tmp_path / "a.out")).split() == numbers(outputs)
    too_long = "std::array<int8_t, 31>"
    refusal = attempt(tmp_path, *main(too_long, too_long))
    assert refusal.returncode and "31>" in refusal.stderr


def test_rust(tmp_path, model):
    inputs, outputs, streams = model
    (tmp_path / "net-rs/examples").mkdir()

    def main(argument):
        (tmp_path / "net-rs/examples/score.rs").write_text(f"""
            const CASES: [net_model::Input0; {RUNS}] = {inputs.reshape(RUNS, -1).tolist()};
            fn main() {{
                let mut shared = [0u64; net_model::ARENA_WORDS + 5];
                let mut model = net_model::Model::new((&mut shared[..net_model::ARENA_WORDS]).try_into().unwrap());
                for _x in &CASES {{
                    let (a, b) = model.run({argument});
                    a.iter().chain(b).for_each(|value| print!("{{value}} "));
                }}
            }}""")
        return "cargo", "run", "--offline", "--quiet", "--example", "score"

    right, wrong = (
        ("|y, row| row.copy_from_slice(&_x[6 * y..][..6])", "|_, row| *row = [0; 7]") if streams else ("_x", "&[0; 29]")
    )
    assert succeed(tmp_path / "net-rs", *main(right)).split() == numbers(outputs)
    assert "mismatched types" in attempt(tmp_path / "net-rs", *main(wrong)).stderr


def imported(folder):
    require("cc")
    spec = importlib.util.spec_from_file_location("net", folder / "net.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_python(tmp_path, model):
    inputs, outputs, _ = model
    net = imported(tmp_path)
    assert numbers(zip(*net.Model().run(inputs), strict=True)) == numbers(outputs)
    assert numbers(zip(*net.Model().run(inputs[:, 0]), strict=True)) == numbers(outputs)
    np.testing.assert_array_equal(net.Model().run(inputs[0])[0], outputs[0][0], strict=True)
    (port,) = net.INPUTS
    assert port.name == json.loads(HOSTILE_NAME)
    np.testing.assert_array_equal(port.quantize(port.dequantize(inputs)), inputs, strict=True)
    with pytest.raises(ValueError, match=r"takes int8\[1, 5, 3, 2\]"):
        net.Model().run(inputs.astype(np.float32))


def test_each_binding_runs_a_float_model(tmp_path):
    graph = float_classifier()
    aotc.compile(graph, tmp_path, target="cortex-m4", name="net", bindings="cpp,rust,python")
    (x,) = random_inputs(np.random.default_rng(0), graph)
    values = ", ".join(map(str, x.ravel()))
    (tmp_path / "main.cpp").write_text(f"""#include <cstdio>\n#include "net.hpp"
        int main() {{
            static net_model::Arena<> arena;
            net_model::Output0 y;
            net_model(arena).run(net_model::Input0{{{values}}}, y);
            for (float value : y) std::printf("%.9g ", value);
        }}""")
    (tmp_path / "net-rs/examples").mkdir()
    (tmp_path / "net-rs/examples/score.rs").write_text(f"""fn main() {{
        let mut arena = [0u64; net_model::ARENA_WORDS];
        net_model::Model::new(&mut arena).run(&[{values}]).iter().for_each(|value: &f32| print!("{{value}} "));
    }}""")
    succeed(tmp_path, "cc", "-c", "net.c", "net_weights.c")
    succeed(tmp_path, "g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "main.cpp", "net.o", "net_weights.o")
    printed = [
        succeed(tmp_path, str(tmp_path / "a.out")),
        succeed(tmp_path / "net-rs", "cargo", "run", "--offline", "--quiet", "--example", "score"),
    ]
    (allowed,) = Spread(graph).run([x])
    for y in (*(np.array([each.split()], np.float32) for each in printed), imported(tmp_path).Model().run(x)):
        assert y.shape == (1, 5) and not allowed.rules_out(y).any()


def test_the_python_module_is_well_typed(tmp_path):
    aotc.compile(graph_of(STATEFUL), tmp_path, target="host", name="net", bindings=["python"])
    assert "Success" in succeed(tmp_path, sys.executable, "-m", "mypy", "--strict", "net.py")


@pytest.mark.parametrize(
    ("text", "layouts"),
    [
        (STATELESS, ["nhwc", "nhwc", "nhwc"]),
        ("input %x: int8[1,3,4,6] %y = max_pool(%x, size=(2, 2), layout=nchw) output %y", ["nchw", "nchw"]),
        ("input %x: int8[1,3,4,6] %y = relu(%x) output %y", [None, None]),
    ],
)
def test_the_manifest_tells_layouts(tmp_path, text, layouts):
    aotc.compile(graph_of(text), tmp_path, target="host", name="net")
    manifest = json.loads((tmp_path / "net.json").read_text())
    assert [port["layout"] for port in (*manifest["inputs"], *manifest["outputs"])] == layouts
