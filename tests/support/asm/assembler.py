"""Asks GNU as about many pieces of text at once."""

import re

from aotc.device.process import attempt_tool, run_tool, scratch_directory
from tests.support.tools import require


def command(machine):
    require(machine.tool("gcc"), machine.tool("nm"))
    return [machine.tool("gcc"), "-c", *machine.target.cflags.split(), *([] if machine.is_arm else ["-mno-relax"])]


def symbols(machine, path):
    table = run_tool([machine.tool("nm"), "--defined-only", "--no-sort", path])
    return {name: int(address, 16) for address, _, name in map(str.split, table.splitlines())}


def sizes(machine, pieces):
    """In bytes, or None where there is an error or a warning. A piece is a line: (before, what is measured, after)."""
    kept = dict(enumerate(pieces))
    with scratch_directory() as work:
        while True:
            lines = [_line(index, *piece) for index, piece in kept.items()]
            (work / "pieces.s").write_text("\n".join(["; ".join(machine.isa.directives), *lines, ""]))
            done = attempt_tool([*command(machine), "pieces.s", "-o", "pieces.o"], directory=work)
            indices = list(kept)
            refused = {indices[int(line) - 2] for line in re.findall(r"^pieces.s:(\d+): ", done.stdout, re.MULTILINE)}
            if not refused:
                break
            kept = {index: piece for index, piece in kept.items() if index not in refused}
        assert not done.returncode, done.stdout
        found = symbols(machine, work / "pieces.o")
    return [found[f"end{index}"] - found[f"start{index}"] if index in kept else None for index in range(len(pieces))]


def _line(index, before, text, after):
    """An error leaves a conditional block open, which spoils what follows in the same section."""
    section = f'.section .text.{index}, "ax"' if before or after else ".text"
    return f"{section}; {before}; 1: start{index}: {text}; end{index}: {after}; 2:"
