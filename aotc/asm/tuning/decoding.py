"""What a Thumb instruction asks of a pipeline. It is read from text, so a routine and a disassembly are timed alike."""

import re
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple


class Kind(IntEnum):
    ALU = auto()
    SHIFTED = auto()  # with a shifted operand
    DSP = auto()  # extensions, and arithmetic on lanes
    EXTRACT = auto()  # the same with a shift: bit fields, packing, and extending to add
    SATURATE = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    LOAD = auto()
    SHORT_LOAD = auto()  # of a byte or a halfword
    STORE = auto()
    MULTIPLE = auto()  # loads or stores several words
    IT = auto()
    BRANCH = auto()
    LOOP_END = auto()  # of a low-overhead loop
    FLOAT = auto()
    FLOAT_MAC = auto()
    FLOAT_DIVIDE = auto()
    DOUBLE = auto()
    VECTOR_ALU = auto()
    VECTOR_ROUND = auto()  # rounds, narrows or adds floats
    VECTOR_MULTIPLY = auto()
    VECTOR_FLOAT_MULTIPLY = auto()
    VECTOR_REDUCE = auto()
    VECTOR_ACCESS = auto()
    GATHER = auto()  # or scatter


class Use(IntEnum):
    """Of a register that is read. It decides in which stage the value is needed."""

    PLAIN = auto()
    ADDRESS = auto()
    SHIFTED = auto()
    FACTOR = auto()
    ADDEND = auto()
    STORED = auto()


class Decoded(NamedTuple):
    kind: Kind
    reads: tuple[tuple[str, Use], ...] = ()
    results: tuple[str, ...] = ()
    moved: str = ""  # the base, if it is written back
    place: tuple[str, int] | None = None  # the base and the offset of an access, if that is a number
    transfers: int = 0  # the words of a multiple, or the lanes of a gather
    is_indirect: bool = False  # whether it jumps to where a register or memory says


_CONDITION = "(eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
_REGISTER = re.compile(r"\b(?:[rsdq]\d+|sl|fp|ip|sp|lr|pc)\b")
_OPERAND = re.compile(r"\[.*?\]!?|\{.*?\}|[^,\s][^,]*")
_SHIFT = re.compile(r"lsl|lsr|asr|ror")


def _patterns(kinds: dict[Kind, str]) -> list[tuple[re.Pattern[str], Kind]]:
    return [(re.compile(pattern), kind) for kind, pattern in kinds.items()]


# The first that matches the start of a mnemonic is its kind.
_SCALAR = _patterns(
    {
        Kind.BRANCH: rf"(b|bl|bx|blx|cbn?z|tb[bh]|wls|wlstp){_CONDITION}(\.|$)",
        Kind.LOOP_END: r"le(tp)?$",
        Kind.IT: r"it[te]*$",
        Kind.MULTIPLE: r"v?(ldm|stm|push|pop)|ldrd|strd",
        Kind.SHORT_LOAD: rf"ldrs?[bh]{_CONDITION}(\.|$)",
        Kind.LOAD: r"v?ldr",
        Kind.STORE: r"v?str",
        Kind.MULTIPLY: r"mul|ml[as]|[su]m[mul]|umaal",
        Kind.DIVIDE: r"[su]div",
        Kind.SATURATE: r"[su]sat|u?q|usad",
        Kind.EXTRACT: r"[su]bfx|bf[ic]|pkh|[su]xta|rev|rbit",
        Kind.DSP: r"[su]xt|[su]h?(add|sub|asx|sax)(8|16|$)|sel|clz",
        Kind.FLOAT_DIVIDE: r"v(div|sqrt)",
        Kind.DOUBLE: r"v(add|sub|n?mul|n?ml[as]|fn?m[as]).*f64",
        Kind.FLOAT_MAC: r"v(n?ml|fn?m)[as]",
        Kind.FLOAT: r"v(?!pst|ctp)",
        Kind.ALU: "",
    }
)
_VECTOR = _patterns(
    {
        Kind.VECTOR_ACCESS: r"v(ld|st)",
        Kind.VECTOR_REDUCE: r"v(r?ml[as]l?(da)?v|addl?v|(max|min)(nm)?a?v|abav)",
        Kind.VECTOR_FLOAT_MULTIPLY: r"v\w*(mul|mla|fm[as]).*\.f",
        Kind.VECTOR_MULTIPLY: r"v\w*(mul|ml[as]|cvt)",
        Kind.VECTOR_ROUND: r"v(q?rsh|qsh|qmov)|v(c?add|sub).*\.f",
        Kind.VECTOR_ALU: "",
    }
)
_NO_RESULT = re.compile(r"v?st|v?push|v?cmp|cmn|tst|teq|vctp|vpt|vmrs|vmsr")
_TWO_RESULTS = re.compile(r"ldrd|[su]mull|[su]ml[as]l|umaal|vr?ml[as]l(da)?v|vaddlv")
_ACCUMULATES = re.compile(r"[su]ml[as]l|umaal|v(n?ml|fn?m)[as](?!l?(da)?v)|vcmla|v\w*va|vq\w*ml[as]")
_KEEPS_BITS = re.compile(r"movt|bf[ic]")
_IN_PLACE = re.compile(r"add|adc|sub|sbc|and|orr|eor|bic|lsl|lsr|asr|ror|mul|v\w*shl")  # if it has two operands


@lru_cache(maxsize=1 << 16)
def decode(mnemonic: str, text: str) -> Decoded:
    operands = [each.strip() for each in _OPERAND.findall(text)]
    is_vector = mnemonic.startswith("v") and re.search(r"\bq\d", text)
    kind = next(kind for pattern, kind in (_VECTOR if is_vector else _SCALAR) if pattern.match(mnemonic))
    if kind in (Kind.BRANCH, Kind.LOOP_END, Kind.IT):
        return Decoded(kind, is_indirect=mnemonic.startswith(("bx", "tb", "blx")))
    if kind in (Kind.LOAD, Kind.SHORT_LOAD, Kind.STORE, Kind.MULTIPLE, Kind.VECTOR_ACCESS):
        return _access(kind, mnemonic, operands)
    return _arithmetic(kind, mnemonic, operands)


def _access(kind: Kind, mnemonic: str, operands: list[str]) -> Decoded:
    bracketed = next((index for index, each in enumerate(operands) if each.startswith("[")), None)
    if bracketed is not None:
        data, address, steps = operands[:bracketed], operands[bracketed], operands[bracketed + 1 :]
    elif kind is Kind.MULTIPLE:
        data, address, steps = operands[-1:], operands[0] if len(operands) > 1 else "sp!", []
    else:  # a literal, by its label
        data, address, steps = operands[:1], "pc", []
    registers, (base, *indices) = _listed(", ".join(data)), _REGISTER.findall(address)
    transfers = sum(2 if each.startswith("d") else 1 for each in registers)
    if kind is Kind.VECTOR_ACCESS and re.search(r"\bq\d", address):
        kind, transfers = Kind.GATHER, 128 // int(re.findall(r"\d+", mnemonic)[-1])
    elif kind is not Kind.VECTOR_ACCESS and transfers > 1:
        kind = Kind.MULTIPLE
    is_store, offset = _NO_RESULT.match(mnemonic), re.search(r"#(-?\d+)", address)
    return Decoded(
        kind,
        (*((each, Use.ADDRESS) for each in (base, *indices)), *((each, Use.STORED) for each in registers if is_store)),
        () if is_store else registers,
        moved=base if steps or address.endswith("!") else "",
        place=None if indices else (base, int(offset[1]) if offset else 0),
        transfers=transfers,
        is_indirect="pc" in registers and not is_store,
    )


def _listed(text: str) -> tuple[str, ...]:
    if span := re.search(r"([rsd])(\d+)-[rsd](\d+)", text):
        return tuple(f"{span[1]}{number}" for number in range(int(span[2]), int(span[3]) + 1))
    return tuple(_REGISTER.findall(text))


def _arithmetic(kind: Kind, mnemonic: str, operands: list[str]) -> Decoded:
    count = 0 if _NO_RESULT.match(mnemonic) else 2 if _TWO_RESULTS.match(mnemonic) else 1
    results, sources = _listed(", ".join(operands[:count])), _listed(", ".join(operands[count:]))
    if kind is Kind.ALU and sources and _SHIFT.match(operands[-1]) and not mnemonic.startswith("mov"):
        kind = Kind.SHIFTED
    uses = [Use.FACTOR if kind is Kind.MULTIPLY else Use.PLAIN] * len(sources)
    if kind is Kind.MULTIPLY and len(sources) == 3:
        uses[-1] = Use.ADDEND
    elif sources and (kind in (Kind.SHIFTED, Kind.EXTRACT) or mnemonic[1:].startswith("sat")):
        uses[-1] = Use.SHIFTED
    reads = list(zip(sources, uses, strict=True))
    if _ACCUMULATES.match(mnemonic):
        reads += [(each, Use.ADDEND) for each in results]
    elif _KEEPS_BITS.match(mnemonic) or (len(operands) == 2 and _IN_PLACE.match(mnemonic)):
        reads += [(each, Use.PLAIN) for each in results]
    return Decoded(kind, tuple(reads), results, is_indirect="pc" in results)
