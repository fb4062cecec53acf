"""What the commands that run a model share."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any
from xml.etree import ElementTree

import typer

from aotc.cli.common import COMPILING, say
from aotc.errors import AotcError
from aotc.options import Group

RUNNING = (*COMPILING, Group.BUILD, Group.LINK)
JSON_VERSION = 1

InputFiles = Annotated[
    list[Path] | None,
    typer.Option("--input", "-i", metavar="FILE", help="An .npz file, or one .npy file for each input."),
]
IndependentFlag = Annotated[
    bool, typer.Option("--independent", help="Reset a model's state before each case, instead of running a sequence.")
]
JunitFile = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write a JUnit XML report.")]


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
    lenient = json.dumps({"format_version": JSON_VERSION, **record}, default=str)
    say(json.dumps(json.loads(lenient, parse_constant=str), indent=2))


def say_table(heading: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Sequence[int]) -> None:
    """Numbers are set to the right, and the columns of text to the left."""
    lines = [heading, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        say("  ".join(cell.ljust(n) if i in text_columns else cell.rjust(n) for i, (cell, n) in cells).rstrip())


class Junit:
    """A report that is also written when the command ends in an error, since that is when CI needs it most."""

    def __init__(self, path: Path | None, suite: str) -> None:
        self._path, self._suite = path, ElementTree.Element("testsuite", name=_xml_text(suite))

    def add(self, name: str, output: str = "", *, failure: object = None, error: object = None) -> None:
        case = ElementTree.SubElement(self._suite, "testcase", classname=self._suite.attrib["name"], name=name)
        for tag, reason in {"failure": failure, "error": error}.items():
            if reason:
                text = _xml_text(str(reason))
                ElementTree.SubElement(case, tag, message=text).text = text
        ElementTree.SubElement(case, "system-out").text = _xml_text(output)

    def __enter__(self) -> "Junit":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        from aotc.api.saving import save_bytes

        if isinstance(error, AotcError):
            self.add("run", error=error)
        if self._path and len(self._suite):
            for total, path in {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}.items():
                self._suite.set(total, str(len(self._suite.findall(path))))
            save_bytes(self._path, ElementTree.tostring(self._suite, "utf-8", xml_declaration=True))


def _xml_text(text: str) -> str:
    """XML cannot hold these characters even when they are escaped."""
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
