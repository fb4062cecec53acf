"""Replays a repository of its own, in which the working tree differs from the commit."""

import shutil
import subprocess

import pytest

from aotc import InputError, Options
from bench.c_diff import changed_definitions, without_comments, without_name_hashes
from bench.cache import Cache
from bench.replay import Replay, describe
from bench.speed import measure
from bench.trees import SOURCES, open_tree
from bench.workloads import ROOT, Workload
from tests.support.tools import require

MODEL = """aotc 1
input %x: int8[1,8] {scale=0.05, zero_point=0}
const %w: int8[4,8] {scale=0.01} = random(seed=1, low=-127, high=127)
%y = dense(%x, %w) | requantize(scale=0.05, zero_point=0)
output %y
"""
# Stands for a change to the compiler: it edits what `aotc.compile` has written.
EDIT = """
def compile(model, output, **options):
    compiled = __getattr__("compile")(model, output, **options)
    (source,) = (path for path in compiled.files if path.name == "model.c")
    head, name, tail = source.read_text().partition("void model_run(")
    source.write_text(head + name + tail.replace("{{", "{{\\n" + {statement!r}, 1))
    return compiled
"""


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    require("git", "arm-none-eabi-gcc", "qemu-system-arm")
    folder = tmp_path_factory.mktemp("repository")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "base"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    (folder / "tiny.aotc").write_text(MODEL)
    workload, cache = Workload(folder / "tiny.aotc", "cortex-m4", "default"), Cache(folder / "cache")
    package = folder / "aotc" / "__init__.py"
    original = package.read_text()

    def replay(statement, **settings):
        package.write_text(original + (EDIT.format(statement=statement) if statement else ""))
        with open_tree("HEAD", cache, folder) as base, open_tree(None, cache, folder) as new:
            return Replay(base, new, cache, **settings).compare(workload)

    return replay


def test_a_slower_function_is_named_and_flagged(replayed):
    outcome = replayed("for (volatile int i = 0; i < 100; i++) {}")
    assert outcome.differences == ["model.c: model_run"]
    assert "+for (volatile" in outcome.diff
    assert "cycles" in outcome.worse
    assert outcome.figures[0] == measure(outcome.workload.model, Options(target="cortex-m4"))


def test_wrong_outputs_fail(replayed):
    assert replayed("if (arena) return;").failure == "The outputs differ from the reference."


def test_the_same_code_has_nothing_to_show(replayed):
    assert describe(replayed("")) == []


def test_an_unknown_revision_is_refused(tmp_path):
    require("git")
    with pytest.raises(InputError, match="not a git revision"), open_tree("nothing", Cache(tmp_path), tmp_path):
        pass


def test_definitions_are_named():
    before = "#define A 1\ntypedef struct {\n    int a;\n} t;\nconst int c[1] = {\n    1,\n};\nvoid f(int a)\n{\n}\n"
    after = before.replace("1,", "2,").replace("int a;", "int b;").replace(" f(", " g(")
    assert changed_definitions(before, after) == ["t", "c", "-f", "+g"]


def test_a_loose_comparison_ignores_only_comments_and_hashes():
    assert without_comments('/* a */\nf("/* b */"); /* c */\n') == 'f("/* b */");\n'
    assert without_name_hashes("f_0a1b2c(); f_ffffff();") == without_name_hashes("f_123456(); f_abcdef();")
    assert without_name_hashes("f_0a1b2c(); f_ffffff();") != without_name_hashes("f_123456(); f_123456();")
    assert without_name_hashes("model_formula55cb43 p;") == without_name_hashes("model_formula1e3728 p;")
