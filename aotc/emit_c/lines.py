"""Lays out lines of C."""

from collections.abc import Iterable

from aotc.ir import Array
from aotc.plan import Address, Arena

_LINE_LENGTH = 116
BASES = {Arena.FAST: "arena", Arena.SLOW: "slow"}  # as layers name them


def plus(base: str, offset: int | Array) -> str:
    return f"{base} + {offset}" if offset else base


def spelled(address: Address) -> str:
    return plus(BASES[address.arena], address.offset)


def array(declarator: str, items: list[str]) -> list[str]:
    one_line = f"{declarator}[] = {{{', '.join(items)}}};"
    several = [f"{declarator}[] = {{", *wrapped([f"{each}," for each in items]), "};"]
    return [one_line] if len(one_line) <= _LINE_LENGTH else several


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def wrapped(words: list[str]) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + len(word) < _LINE_LENGTH - 8:
            lines[-1] += f" {word}"
        else:
            lines.append(f"    {word}")
    return lines
