"""The C around a tile that no family need write for itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aotc.asm import Routine
from aotc.ir import Array, Tensor
from aotc.kernels.code import Call, Int8s, Struct, assembled, define
from aotc.kernels.literals import literal
from aotc.kernels.packing import joined
from aotc.kernels.rows import row_bytes

HERE = Path(__file__).parent
ROW_INSTRUCTIONS = 8  # of C, to find a row of a tensor and pass it on
CLAMP_PARAMETERS = ("void *row", "int bytes", "int low", "int high")


@dataclass(frozen=True, kw_only=True, eq=False)
class TileConstants(Struct):
    constants: Int8s


def drive(template: Path, parameters: Struct, frame_bytes: int, is_specialised: bool, **context: Any) -> Call:
    """A driver finds its tile among its parameters, so that all layers share it.

    One that `is_specialised` is inlined where the C compiler sees all but its constants, and only like layers do.
    """
    stem, kind = template.name.removesuffix(".c.j2"), type(parameters)
    shape: dict[str, Any] = {"frame_bytes": 0 if is_specialised else frame_bytes, "is_specialised": True}
    driver = define(template, f"aotc_drive_{stem}", **shape, is_inline=is_specialised, Params=kind, **context)
    if not is_specialised:
        return Call(driver, parameters)
    arrays: list[Array] = []
    own = _fields(parameters, arrays)
    context = {"Params": TileConstants, "Own": kind, "own": own, "routines": parameters.routines}
    shape["frame_bytes"] = frame_bytes
    function = define(HERE / "specialised.c.j2", f"aotc_{stem}", **shape, driver=driver, **context)
    return Call(function, TileConstants(constants=joined(*arrays)))


def _fields(parameters: Struct, arrays: list[Array]) -> str:
    """Its arrays join the list, whose bytes will be the constants."""

    def text(value: Any) -> str:
        if isinstance(value, Struct):
            return f"{{{_fields(value, arrays)}}}"
        if isinstance(value, Routine):
            return assembled(value).name
        if isinstance(value, np.ndarray):
            arrays.append(joined(value))
            return f"p->constants + {sum(each.size for each in arrays[:-1])}".removesuffix(" + 0")
        return "NULL" if value is None else literal(value)

    return ", ".join(f".{name} = {text(value)}" for name, value in parameters.values().items())


def row_of(operand: int, y: str = "y") -> str:
    return f"aotc_row(&tensors[{operand}], {y})"


def call_on_each_row(
    routine: Routine, constants: Array | None, arguments: Sequence[str], row_step: int = 0, rows: int = 1
) -> Call:
    """The routine takes its constants, and then these C expressions, which may use `p->constants` and the row `y`.

    With a `row_step`, each row has so many bytes of constants of its own. A call may be for several `rows`.
    """
    own = f"p->constants + y * {row_step}" if row_step else "p->constants"
    context = {"Params": TileConstants, "routine": routine, "arguments": [own, *arguments], "rows": rows}
    driver = define(HERE / "each_row.c.j2", "aotc_each_row", frame_bytes=64, is_specialised=True, **context)
    return Call(driver, TileConstants(constants=constants))


@dataclass(frozen=True)
class Clamp:
    """A second pass over a band's output, for an epilogue that can only saturate."""

    routine: Routine  # takes `CLAMP_PARAMETERS`, and has a loop over `bytes`
    output: Tensor
    low: int
    high: int
    operand: int = 1  # the output's place in `tensors`

    def after(self, call: Call) -> Call:
        assert call.parameters
        function = define(
            HERE / "clamped.c.j2",
            "aotc_clamped",
            frame_bytes=48,
            is_specialised=True,
            Params=type(call.parameters),
            driver=call.function,
            clamp=self.routine,
            arguments=[row_of(self.operand), row_bytes(self.output), self.low, self.high],
        )
        return Call(function, call.parameters)
