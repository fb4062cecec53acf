"""Models held as C or C++ source, as `xxd -i`, `bin2c` and TensorFlow's own tools write them.

A model is a list of constants, or a run of strings, that starts with TFLite's identifier. The identifier also shows
how wide the elements are, so that types, attributes and the macros for them need not be understood.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from aotc.errors import InputError
from aotc.frontend.c_literals import Integer, characters, integer, leading_characters
from aotc.frontend.limits import MAX_FILE_BYTES

_HEAD_BYTES = 8  # up to the end of the identifier
_LEAST_ELEMENTS = 16  # of an array that is taken to be meant as a model
_CONTEXT = 400  # the characters of a declaration that are looked at

_SPLICE = re.compile(r"\\[ \t]*\n")
_COMMENT_OR_QUOTED = re.compile(
    r"""//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)|"(?:[^"\\\n]++|\\.)*+"?|'(?<!\w')(?:[^'\\\n]++|\\.)*+'?"""
)
_DIRECTIVE = re.compile(r"^[ \t]*+#[ \t]*+(?:define[ \t]++(\w++)(.*+)|(\w*+).*+)", re.MULTILINE)
_BRACED_BYTE = re.compile(r"(std::byte) ?\{([^{},]{1,50})\}")
_STRETCH = re.compile(r"[^{}\[\];=]+")
_STRING = re.compile(r'"(\d+)"')  # in plain code, where a string holds only its number
_DECLARED_LENGTH = re.compile(r"\[([^\[\]]*)\][^\[\]={};]*=?\s*\{?\Z")
_PREPROCESS = "Give the .tflite file, or what `cc -E -P` makes of this one."
_ORIGINAL = "Give the .tflite file, or write the array again with `xxd -i`."


def is_tflite(contents: bytes) -> bool:
    return contents[4:_HEAD_BYTES] == b"TFL3"


def embedded_model(source: str) -> bytes | None:
    """None if this is no source file with arrays."""
    code, strings = _plain_code(source)
    lists = list(_initializers(code, strings))
    models = [each.contents() for each in lists if each.width]
    if len(models) > 1:
        raise InputError(f"This C file holds {len(models)} models. Put each in a file of its own.")
    if models:
        return models[0]
    if arrays := [each for each in lists if len(each.elements) >= _LEAST_ELEMENTS and each.is_declared]:
        max(
            arrays, key=lambda each: len(each.elements)
        ).values()  # an element that cannot be read is the likelier cause
        raise InputError("No array in this C file holds a TFLite model, in little-endian order. Give the model's file.")
    if re.search(r"[={]\s*+#include", code):
        raise InputError("This C file includes its array's bytes from another. Give that one.")
    if re.search(r"\bextern\b[^;\[]{0,200}\[[^;\]]{0,50}\][^;=]{0,200};", code):
        raise InputError("This C header only declares an array. Give the source file that holds the model's bytes.")
    return None


def _plain_code(source: str) -> tuple[str, list[str]]:
    """The source less its comments, with characters as numbers, and strings set apart.

    A macro becomes `; NAME = BODY ;` after the code, and any directive leaves only its name in place.
    """
    strings: list[str] = []
    macros: list[str] = []
    character = cache(characters)

    def unquote(match: re.Match[str]) -> str:
        if match[0][0] == '"':
            strings.append(match[0])
            return f'"{len(strings) - 1}"'
        if match[0][0] == "'":
            return f"(char){value[0]}" if (value := character(match[0])) and len(value) == 1 else "'...'"
        return " "

    def set_aside(directive: re.Match[str]) -> str:
        if directive[1]:
            macros.append(f";{directive[1]}={directive[2]};")
        return f"#{directive[3] or 'define'}"

    code = _SPLICE.sub("", source.replace("\r\n", "\n").replace("\r", "\n"))
    code = _DIRECTIVE.sub(set_aside, _COMMENT_OR_QUOTED.sub(unquote, code))
    return _BRACED_BYTE.sub(r"\1(\2)", code + "".join(macros)), strings


@dataclass(frozen=True)
class _Initializer:
    code: str
    start: int
    end: int
    elements: Sequence[str]
    is_string: bool = False

    @property
    def before(self) -> str:
        return self.code[max(self.start - _CONTEXT, 0) : self.start]

    @property
    def after(self) -> str:
        return self.code[self.end : self.end + _CONTEXT]

    @property
    def is_declared(self) -> bool:
        return _DECLARED_LENGTH.search(self.before) is not None

    @cached_property
    def width(self) -> int:
        """The bytes in an element if this is a model, or else 0."""
        head = [integer(each) for each in self.elements[:_HEAD_BYTES]]
        for width in (1, 2, 4, 8):
            if is_tflite(b"".join(_packed(each or Integer(0), width) or bytes(width) for each in head)):
                return width
        return 0

    def values(self) -> dict[str, Integer]:
        """By spelling, of which there are few."""
        values = {}
        for spelling in dict.fromkeys(self.elements):
            if (value := integer(spelling)) is None:
                cure = _PREPROCESS if re.search(r"#|\b[A-Za-z_]", spelling) else _ORIGINAL
                raise self._bad_element(spelling, f"which is no plain integer constant. {cure}")
            values[spelling] = value
        return values

    def contents(self) -> bytes:
        packed = {}
        for spelling, value in self.values().items():
            if (element := _packed(value, self.width)) is None:
                raise self._bad_element(spelling, f"which does not fit its {8 * self.width}-bit elements. {_ORIGINAL}")
            packed[spelling] = element
        self._require_whole()
        declared = _DECLARED_LENGTH.search(self.before)
        length = (declared and integer(declared[1])) or Integer(len(self.elements) + self.is_string)
        if length.value < len(self.elements):
            raise InputError(f"The C array is declared with {length.value:,} elements, and has more. {_ORIGINAL}")
        if length.value * self.width > MAX_FILE_BYTES:
            raise InputError(f"The C array is over the limit of {MAX_FILE_BYTES >> 20} MB.")
        return b"".join(map(packed.__getitem__, self.elements)).ljust(length.value * self.width, b"\0")

    def _bad_element(self, spelling: str, problem: str) -> InputError:
        shown = " ".join(spelling.split())[:40]
        return InputError(f"Element {self.elements.index(spelling):,} of the C array is {shown!r}, {problem}")

    def _require_whole(self) -> None:
        """That nothing else adds to the same array."""
        closer = {"{": "}", "[": "]"}.get(self.before[-1:])
        if closer and self.after[:1] != closer:
            problem = "has designators or inner braces" if self.after[:1] in ("[", "{", "=") else "is cut short"
            raise InputError(f"The C array {problem}. {_ORIGINAL}")
        if re.search(r"\]\s*\[[^={};]*=[\s{]*\Z", self.before) and re.match(r"\}\s*,\s*\{", self.after):
            raise InputError(f"The C array has more than one dimension. {_ORIGINAL}")
        macro = re.search(r";(\w+)=\Z", self.before)
        if macro and re.search(rf'\b{macro[1]}\s*+(?:,\s*+[^\s}}]|[\w"])', self.code):
            raise InputError(f"The C array is put together from {macro[1]} and more. {_PREPROCESS}")


def _initializers(code: str, strings: Sequence[str]) -> Iterator[_Initializer]:
    for stretch in _STRETCH.finditer(code):
        if "," not in stretch[0] and '"' not in stretch[0]:
            continue
        text = _less_outer_directives(stretch[0])
        if _STRING.match(text):
            if elements := _string_elements(text, strings):
                yield _Initializer(code, *stretch.span(), elements, is_string=True)
        elif text.count(",") >= _HEAD_BYTES - 1:
            yield _Initializer(code, *stretch.span(), text.removesuffix(",").split(","))


def _less_outer_directives(text: str) -> str:
    """Those around a list choose nothing within it, unless they include more."""
    directives = r"(?:\s*+#(?!include|embed)\w*+)*+\s*+"
    text = re.sub(rf"\A{directives}", "", text)
    return text[:-_CONTEXT] + re.sub(rf"{directives}\Z", "", text[-_CONTEXT:])


def _string_elements(text: str, strings: Sequence[str]) -> list[str]:
    """Each byte of a run of strings that is a model, spelled as a number."""
    quoted = [strings[int(index)] for index in _STRING.findall(text)]
    if not is_tflite(b"".join(leading_characters(each, _HEAD_BYTES) for each in quoted[:_HEAD_BYTES])):
        return []
    if rest := _STRING.sub("", text).strip():
        raise InputError(f"The strings of the C array are mixed with {rest[:40]!r}. {_PREPROCESS}")
    contents = bytearray()
    for string in quoted:
        if (part := characters(string)) is None:
            raise InputError(
                f"The C string {string[:40]!r} is cut short, or has an escape or a character that is not "
                f"the same one byte under every compiler. {_ORIGINAL}"
            )
        contents += part
    spellings = [str(byte) for byte in range(256)]
    return [spellings[byte] for byte in contents]


def _packed(element: Integer, width: int) -> bytes | None:
    """None if a cast or the array's own type would change the value by more than its sign."""
    value, bits = element.value, 8 * width
    if width == 1 and value >> 7 == (1 << 25) - 1:  # a negative char, as printf's %x shows it
        value -= 1 << 32
    narrowest = min(bits, element.bits)
    low, high = (-(1 << bits - 1), 1 << bits) if narrowest == bits else (0, 1 << narrowest >> 1)
    return (value % (1 << bits)).to_bytes(width, "little") if low <= value < high else None
