"""What the commands print."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import typer

_JSON_VERSION = 1


def say(text: str, *, is_error: bool = False) -> None:
    """Prints plain text. What a model's names may hold and the terminal cannot take is shown by its code."""
    stream = sys.stderr if is_error else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    lines = "\n".join(map(_one_line, text.split("\n")))
    try:
        typer.echo(lines.encode(encoding, "backslashreplace").decode(encoding), err=is_error)
    except BrokenPipeError:  # a reader such as `head` has had enough, which must not change the exit code
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _one_line(text: str) -> str:
    """With control characters, line breaks and changes of direction shown instead of obeyed."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None] | None]:
    """Shown only on a terminal, and gone afterwards."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda share: bar.update(task, total=1, completed=share)


def say_json(record: Mapping[str, Any]) -> None:
    """Strict JSON has no NaN or infinity, so those become strings."""
    lenient = json.dumps({"format_version": _JSON_VERSION, **record}, default=str)
    say(json.dumps(json.loads(lenient, parse_constant=str), indent=2))


def say_table(heading: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Sequence[int]) -> None:
    """Numbers are set to the right, and the columns of text to the left."""
    lines = [list(map(_one_line, row)) for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        say("  ".join(cell.ljust(n) if i in text_columns else cell.rjust(n) for i, (cell, n) in cells).rstrip())
