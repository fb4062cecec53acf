"""The text form of a graph, as in `.aotc` files. docs/ir.md describes it."""

from pathlib import Path

from aotc.errors import InputError
from aotc.frontend.text.parser import looks_like_text, parse
from aotc.frontend.text.printer import format_graph
from aotc.frontend.text.tokens import ParseError
from aotc.ir import Graph

__all__ = ["ParseError", "format_graph", "looks_like_text", "parse", "read"]


def read(contents: bytes, path: Path | None = None) -> Graph:
    try:
        return parse(contents.decode("utf-16" if contents[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except UnicodeError:
        raise InputError("The text is neither UTF-8 nor UTF-16. Save it as UTF-8.") from None
