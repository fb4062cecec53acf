"""aotc.toml supplies every flag of every command."""

import dataclasses
import enum
import inspect
import json
import re
import typing
from pathlib import Path
from unittest import mock

import pytest
import typer

import aotc
from aotc.cli import application
from aotc.settings import COMMAND_KEYS
from tests.support.commands import accumulator, aotc_command, saved, three_convolutions

COMMANDS = typer.main.get_command(application()).commands
ARGUMENTS = {"model": "m.aotc", "layer": "conv", "format": "cmake"}
SAMPLES = {"optimize": "ram", "BYTES": "24K"}
MODELS = """
target = "cortex-m4"
name = "net"
ram-limit = "64K"

[compile]
output = "out"

[models.wake]
model = "models/w.aotc"
keep-input = true

[models.sum]
model = "models/s.aotc"
name = "total"
compile = { output = "lib/total", format = "cmake" }
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    saved(three_convolutions(size=3), tmp_path / "models/w.aotc")
    saved(accumulator(), tmp_path / "models/s.aotc")
    monkeypatch.chdir(tmp_path)


def flags_of(command):
    return [each for each in command.params if each.param_type_name == "option" and each.name != "config"]


def received(name, *arguments):
    """What the command's own function is called with."""
    wrapper = next(each.callback for each in application().registered_commands if each.name == name)
    cell = wrapper.__closure__[wrapper.__code__.co_freevars.index("command")]
    original, cell.cell_contents = cell.cell_contents, (spy := mock.Mock())
    positional = [ARGUMENTS[each.name] for each in COMMANDS[name].params if each.required]
    try:
        COMMANDS[name].main([*positional, *arguments], standalone_mode=False)
    finally:
        cell.cell_contents = original
    values = dict(spy.call_args.kwargs)
    if "configuration" in values:
        values["configuration"] = values["configuration"].options()
    return values


def sample(command, flag):
    """A value other than the default, and the words that give it on the command line."""
    hint = typing.get_type_hints(command.callback)[flag.name]
    if flag.is_flag:
        default = getattr(aotc.Options(), flag.name, flag.default)
        return not default, (flag.secondary_opts if default else flag.opts)[:1]
    if inspect.isclass(hint) and issubclass(hint, enum.Enum):
        value = [*hint][-1].value
    elif {int, float} & {hint, *typing.get_args(hint)}:
        value = 7
    elif flag.metavar in ("FILE", "DIR"):
        return "a.b", [flag.opts[0], str(Path.cwd() / "a.b")]
    else:
        value = SAMPLES.get(flag.name) or SAMPLES.get(flag.metavar, "word")
    return value, [flag.opts[0], str(value)]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_a_key(name):
    command = COMMANDS[name]
    output = 'output = "x"\n'
    needed = {"compile": output, "project": output, "image": f'{output}slot = "x"\n', "run": 'input = "x"\n'}.get(
        name, ""
    )
    for flag in flags_of(command):
        key, (value, words) = flag.opts[0].removeprefix("--"), sample(command, flag)
        Path("aotc.toml").write_text(needed)
        by_default, by_flag = received(name), received(name, *words)
        assert by_flag != by_default, key
        for start in (re.sub(rf"(?m)^{key} = .*\n", "", needed), f"{needed}[{name}]\n"):
            Path("aotc.toml").write_text(f"{start}{key} = {json.dumps(value)}")
            assert received(name) == by_flag, key
        if flag.is_flag:
            assert flag.secondary_opts, f"nothing can overrule {key} in the file"
    keys = {flag.opts[0][2:].replace("-", "_") for flag in flags_of(command)}
    assert keys - {each.name for each in dataclasses.fields(aotc.Options)} == set(COMMAND_KEYS[name].split())


def test_a_key_reaches_only_the_commands_that_can_take_its_value():
    Path("aotc.toml").write_text('format = "make"\noutput = "generated"\ninput = ["a.npy", "b.npy"]\nmax-ram = 4096')
    assert (received("compile")["format"], received("project")["format"]) == ("c", "make")
    assert (received("compile")["output"].name, received("run")["output"]) == ("generated", None)
    assert [path.name for path in received("run")["inputs"]] == ["a.npy", "b.npy"]
    assert received("check")["max_ram"] == "4096"
    assert aotc.Options.load() == aotc.Options()


def test_a_flag_wins_even_at_its_default():
    Path("aotc.toml").write_text('format = "zephyr"\nagent = true\nbaseline = "b.json"')
    given = received("compile", "-o", "x", "--format", "c", "--no-agent")
    assert (given["format"], given["agent"]) == ("c", False)
    assert received("check", "--save-baseline", "b.json")["baseline"] is None


def test_each_model_has_its_table(monkeypatch):
    Path("aotc.toml").write_text(MODELS)
    root = Path.cwd()
    saved(three_convolutions(4, size=3), root / "new.aotc")
    monkeypatch.chdir("models")
    for arguments in (["wake"], ["w.aotc"], ["../new.aotc", "--name", "wake"]):
        signature = json.loads(aotc_command("compile", *arguments, "--json").stdout)["signature"]
        assert (signature["name"], signature["keeps_inputs"]) == ("wake", True)
    assert aotc_command("compile", "../new.aotc").status == aotc_command("compile", "sum").status == 0
    assert (root / "out/net.c").exists() and (root / "lib/total/CMakeLists.txt").exists()
    assert aotc.Options.load(model="wake") == aotc.Options.load().updated({"name": "wake", "keep_input": True})
    with pytest.raises(aotc.InputError, match="neither a model's file nor"):
        aotc.Options.load(model="awake")


def test_a_project_takes_every_model_with_its_own_options():
    Path("aotc.toml").write_text(MODELS)
    assert "Models: wake, total." in aotc_command("project", "-o", "firmware", "--format", "make").stdout
    manifests = [json.loads(Path(f"firmware/generated/{name}.json").read_text()) for name in ("wake", "total")]
    assert [each["keeps_inputs"] for each in manifests] == [True, False]


@pytest.mark.parametrize(
    ("text", "command", "message"),
    [
        ("max-rma = 1", "boards", "Did you mean 'max-ram'"),
        ("cases = 'many'", "verify models/w.aotc", "aotc.toml: cases must be a whole number, not text"),
        ("format = 'mak'", "project models/w.aotc -o x", "Did you mean 'make'"),
        ("[compile]\nformat = 'make'", "compile models/w.aotc -o x", "Unknown format 'make'"),
        ("[compile]\ncases = 1", "boards", "[compile]: Unknown option 'cases'"),
        ("compile = 1", "boards", "compile must be a table"),
        ("[models.a]\noptimize = 'ram'", "boards", "[models.a]: It must name its file"),
        ("[models.a]\nmodel = 'm'\nbaud = 'x'", "boards", "[models.a]: The option 'baud' must be"),
        ("[models.a]\nmodel = 'm'\n[models.b]\nmodel = 'm'", "inspect m", "Give one's name instead: a, b"),
        (MODELS + "target = 'rv32imc'", "project -o x", "give them one board"),
        ("", "compile models/w.aotc", "Missing option '--output'"),
    ],
)
def test_a_mistake_is_named(text, command, message):
    Path("aotc.toml").write_text(text)
    outcome = aotc_command(*command.split())
    assert outcome.status == 2 and message in outcome.stderr
