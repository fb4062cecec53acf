"""The values of C's integer, character and string constants."""

import re
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

_INTEGER = re.compile(r"(0x[0-9a-f]{1,20}|0b[01]{1,64}|0[0-7]{0,24}|[1-9][0-9]{0,19})(?:u?l{0,2}|l{1,2}u)", re.I)
_TYPE = r"(?:(?:const|unsigned|signed|char|short|int|long|(?:std::)?(?:byte|u?int\d+_t)|BYTE|[su]\d+|U?INT\d+_C)\b ?)++"
_CAST = re.compile(rf"\( ?({_TYPE})\)(.+)|static_cast ?< ?({_TYPE})>(.+)|({_TYPE})(\(.+)")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]+)|([0-7]{1,3})|(.))")
_SIMPLE_ESCAPES = dict(zip("abefnrtv\\'\"?", "\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))
_TRIGRAPH = re.compile(r"\?\?[=/'()!<>-]")  # one character or three, by the compiler's flags
_MAX_SPELLING = 100


class Integer(NamedTuple):
    value: int
    bits: int = 64  # of the narrowest type that it is cast to


@lru_cache(maxsize=1024)
def integer(spelling: str) -> Integer | None:
    """A constant under any signs, parentheses and casts to integer types. None for any other expression."""
    text = " ".join(spelling.split())
    if len(text) > _MAX_SPELLING:
        return None
    if literal := _INTEGER.fullmatch(text.replace("'", "")):
        digits = literal[1]
        return Integer(int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0))
    if cast := _CAST.fullmatch(text):
        type, operand = filter(None, cast.groups())
        inner = integer(operand)
        return inner and Integer(inner.value, min(inner.bits, _bits(type)))
    if text.startswith(("-", "+")):
        inner = integer(text[1:])
        return inner and Integer(-inner.value if text[0] == "-" else inner.value, inner.bits)
    return integer(text[1:-1]) if text.startswith("(") and text.endswith(")") else None


def _bits(type: str) -> int:
    if sized := re.search(r"\d+", type):
        return int(sized[0])
    widths = {"char": 8, "byte": 8, "short": 16, "long long": 64}
    return next((bits for name, bits in widths.items() if name in type.lower()), 32)


def characters(quoted: str) -> bytes | None:
    """The bytes between the quotes of a string or character constant. None if they depend on the compiler."""
    if len(quoted) < 2 or quoted[0] != quoted[-1] or not quoted.isascii() or _TRIGRAPH.search(quoted):
        return None
    try:
        return _ESCAPE.sub(_unescaped, quoted[1:-1]).encode("latin-1")
    except (KeyError, ValueError, OverflowError):  # an unknown escape, or one that is over a byte
        return None


def leading_characters(quoted: str, count: int) -> bytes:
    """The first few, whatever is wrong with the rest."""
    spellings = islice(re.finditer(rf'{_ESCAPE.pattern}|[^"]', quoted), count)
    return b"".join(characters(f'"{each[0]}"') or b"?" for each in spellings)


def _unescaped(escape: re.Match[str]) -> str:
    hexadecimal, octal, simple = escape.groups()
    return _SIMPLE_ESCAPES[simple] if simple else chr(int(hexadecimal, 16) if hexadecimal else int(octal, 8))
