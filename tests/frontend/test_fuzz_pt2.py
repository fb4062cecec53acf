import pytest

from aotc.frontend import load_outline
from aotc.frontend.pt2.layer import converters
from tests.support.fuzz import FLOATS, INTEGERS, compiling, fuzz, mutate
from tests.support.graphs import pick
from tests.support.pytorch_archives import ARCHIVES, PROGRAM, WEIGHTS, in_json, rezipped

pytestmark = pytest.mark.soak
SEEDS = ("reductions", "residual_xnnpack", "residual_xnnpack_core", "streaming", "streaming_core", "assignment")


def places(value):
    """Each container within parsed JSON, with each of its keys."""
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if key != "metadata":
            yield value, key
            yield from places(each)


def one_of(rng, choices):
    return choices[rng.integers(len(choices))]


def edit_value(rng, parsed):
    """Most edits keep the JSON's types, so that they reach the converters."""
    everywhere = list(places(parsed))
    arguments = [place for owner, key in everywhere if key == "arg" for place in places(owner[key])]
    owner, key = one_of(rng, arguments if arguments and rng.random() < 0.7 else everywhere)
    match value := owner[key]:
        case _ if rng.random() < 0.1:
            owner[key] = one_of(rng, [None, [], {}, "", 1, 0.5, {"as_none": True}, {"as_ints": []}])
        case int():
            owner[key] = int(pick(rng, one_of(rng, INTEGERS), rng.integers(-3, 6), value + 1))
        case float():
            owner[key] = str(one_of(rng, FLOATS))
        case list():
            owner[key] = (value * 2)[: rng.integers(len(value) + 2)]
        case _:
            other, other_key = one_of(rng, [place for place in everywhere if place[1] == key])
            owner[key] = other[other_key] if isinstance(value, str) else one_of(rng, [None, {}])


def edit_operator(rng, program):
    node = one_of(rng, program["graph_module"]["graph"]["nodes"])
    node["target"] = f"torch.ops.aten.{one_of(rng, sorted(converters()))}{pick(rng, '', '', '_')}.default"


def forget_types(program):
    """Otherwise nearly every change of a shape is refused at once."""
    graph = program["graph_module"]["graph"]
    inputs = {each["as_tensor"]["name"] for each in graph["inputs"]}
    graph["tensor_values"] = {name: type for name, type in graph["tensor_values"].items() if name in inputs}


def mutate_file(rng, contents):
    def edit(files):
        if rng.random() < 0.5:
            in_json(PROGRAM, forget_types)(files)
        match rng.integers(10):
            case 0:
                files[name] = mutate(rng, files[name := one_of(rng, sorted(files))])
            case 1:
                in_json(WEIGHTS, lambda weights: edit_value(rng, weights))(files)
            case 2:
                in_json(PROGRAM, lambda program: edit_operator(rng, program))(files)
            case _:
                in_json(PROGRAM, lambda program: edit_value(rng, program))(files)

    return mutate(rng, contents) if rng.random() < 0.15 else rezipped(contents, edit)


def test_mutated_archives(tmp_path):
    compile = compiling(path := tmp_path / "model.pt2")

    def attempt(contents):
        path.write_bytes(contents)
        load_outline(path, {})
        return compile(contents)

    outcomes = fuzz(attempt, [(ARCHIVES / f"{name}.pt2").read_bytes() for name in SEEDS], 150, mutate=mutate_file)
    assert outcomes["compiled"] > 8 and outcomes["refused"] > 40
