"""Models held as C source, as `xxd -i` and TensorFlow's own tools write them."""

import re
from collections.abc import Iterator

_COMMENT = re.compile(r"//[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_NUMBER = r"-?(?:0[xX][0-9a-fA-F]{1,2}+|[0-9]{1,3}+)"
_LIST = re.compile(rf"(?<![\w-])(?:{_NUMBER}[uU]?\s*+,\s*+){{7,}}+(?:{_NUMBER})?")


def byte_arrays(source: str) -> Iterator[bytes]:
    """Every list of eight or more byte-sized numbers."""
    for numbers in _LIST.findall(_COMMENT.sub(" ", source)):
        yield bytes(int(number, 16 if "x" in number else 10) & 0xFF for number in re.findall(_NUMBER, numbers.lower()))
