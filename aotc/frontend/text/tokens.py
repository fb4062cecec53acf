"""The words of the text form, and a cursor over them whose errors give line and column."""

import bisect
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from aotc.errors import InputError

VERSION = 1
BARE_NAME = r"[A-Za-z0-9_./]+"

_T = TypeVar("_T")
_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_SPACE = re.compile(r"(?:[\s\ufeff]++|#.*+)*+")
_TENSOR = rf"%(?:{BARE_NAME}|{_STRING})(?:~[0-9]+)?"
_TOKEN = re.compile(
    rf"""(?P<tensor>{_TENSOR})
    |(?P<string>{_STRING})
    |(?P<number>[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?f?|(?:inf|nan)\b))
    |(?P<word>[A-Za-z_][A-Za-z0-9_.]*)
    |(?P<mark>[][(){{}},:=|])
    |(?P<end>\Z)
    |(?P<stray>.)""",
    re.VERBOSE,
)


def count_operations(text: str) -> int:
    """Without parsing: only an operation has a %name, then '=', then a word."""
    found = re.findall(rf"(?>{_TENSOR})(?:{_SPACE.pattern}={_SPACE.pattern}(\w))?|{_STRING}|[#\"].*", text)
    return len(found) - found.count("")


class ParseError(InputError):
    """Text that is not a graph. The message starts with the line and the column."""


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    offset: int

    def __str__(self) -> str:
        return "the end of the text" if self.kind == "end" else ascii(self.text[:40])


class Cursor:
    def __init__(self, text: str) -> None:
        self._text = text
        self.next = self._token_from(0)

    def advance(self) -> Token:
        token = self.next
        self.next = self._token_from(token.offset + len(token.text))
        return token

    def accept(self, text: str) -> bool:
        """Steps over the next token if it is this one."""
        if found := self.next.text == text:
            self.advance()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.expected(repr(text))

    def take(self, kind: str, description: str) -> Token:
        if self.next.kind != kind:
            raise self.expected(description)
        return self.advance()

    def string(self) -> str:
        token = self.take("string", "a string in double quotes")
        return self.unquote(token.text, token)

    def unquote(self, quoted: str, token: Token) -> str:
        try:
            return str(json.loads(quoted))
        except ValueError:
            raise self.error("This string has a bad escape. Write it as in JSON.", token) from None

    def series(self, item: Callable[[], _T]) -> list[_T]:
        """One or more items with commas between."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], _T]) -> list[_T]:
        """Any number of items between a pair of brackets. A last comma is allowed."""
        opening, closing = brackets[0], brackets[1]
        self.expect(opening)
        items = []
        while not self.accept(closing):
            items.append(item())
            if self.next.text != closing and not self.accept(","):
                raise self.expected(f"',' or {closing!r}")
        return items

    def expected(self, description: str) -> ParseError:
        return self.error(f"Expected {description}, but found {self.next}.", self.next)

    def error(self, message: str, token: Token) -> ParseError:
        line = bisect.bisect(self._line_starts, token.offset)
        column = token.offset - self._line_starts[line - 1] + 1
        return ParseError(f"line {line}, column {column}: {message}")

    @contextmanager
    def blaming(self, token: Token) -> Iterator[None]:
        """Gives the IR's own errors this token's position."""
        try:
            yield
        except ParseError:
            raise
        except InputError as error:
            raise self.error(str(error), token) from None

    @cached_property
    def _line_starts(self) -> list[int]:
        """Errors must be cheap, since they are also how an alternative is ruled out."""
        return [0, *(match.end() for match in re.finditer("\n", self._text))]

    def _token_from(self, offset: int) -> Token:
        space = _SPACE.match(self._text, offset)
        match = space and _TOKEN.match(self._text, space.end())
        assert match and match.lastgroup
        return Token(match.lastgroup, match.group(), match.start())
