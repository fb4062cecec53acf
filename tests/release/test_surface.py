"""Whatever a release offered is still offered. docs/compatibility.md states the promise."""

import pytest

from tests.release import surface
from tests.support.tools import require


def broken_promises(record, lines):
    then, now = set(record.read_text().splitlines()), set(lines)
    lost = {line for line in then - now if not line.startswith("needs ")}
    callables = {line.partition("(")[0].replace(" ", "-") for line in then} | then
    return sorted(lost | {line for line in now - then if line.startswith("needs ") and line.split()[1] in callables})


def test_python_names_and_signatures(release):
    assert not broken_promises(release / "surface/python.txt", [*surface.python_names(), *surface.pytest_names()])


def test_commands_and_flags(release):
    assert not broken_promises(release / "surface/flags.txt", surface.flags())


def test_json_keys(release, tmp_path):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    assert not broken_promises(release / "surface/json.txt", surface.json_keys(release / "plain.aotc", tmp_path))


def test_headers_and_bindings(release, tmp_path):
    lines = surface.emitted_names(release / "plain.aotc", release / "stateful.aotc", tmp_path)
    assert not broken_promises(release / "surface/emitted.txt", lines)


@pytest.mark.parametrize(
    ("part", "gone", "added", "is_broken"),
    [
        ("python", "aotc.check(1 or data)", "aotc.check(2 or data)", True),
        ("python", "aotc.compile(agent=False)", "aotc.compile(agent=True)", True),
        ("python", "", "needs aotc.builder.relu slope", True),
        ("flags", "", "needs aotc-verify --cases", True),
        ("python", "needs aotc.compile output", "aotc.compile(output='.')", False),
        ("python", "", "needs aotc.builder.new_operator slope", False),
    ],
)
def test_only_additions_pass(release, part, gone, added, is_broken):
    record = release / f"surface/{part}.txt"
    assert bool(broken_promises(record, {*record.read_text().splitlines(), added} - {gone})) == is_broken
