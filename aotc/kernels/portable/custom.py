"""The kernel of a custom operator: its own C, on whole tensors."""

import math
import textwrap
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np

from aotc.errors import InputError
from aotc.ir import Tensor
from aotc.kernels.code import C_FRAME_BYTES, Call, Definition, c_type, define
from aotc.kernels.contract import Job, Kernel, OtherOperatorError, Traversal, require
from aotc.ops.custom import CustomOp
from aotc.ops.window import Layout

_CYCLES_PER_ELEMENT = 30  # a guess, which only has to be the same for every plan


class Custom(Kernel):
    computes = (CustomOp,)
    traversal = Traversal.WHOLE

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if not isinstance(job.node.op, CustomOp):  # any subclass, since each brings its own C
            raise OtherOperatorError("The node is a lone custom operator.")
        self.op = job.node.op
        require(self.op.layout is Layout.NHWC, "Its images are NHWC.")
        self.scratch_bytes = int(self.op.scratch_bytes(*job.node.input_types))

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (*self.job.node.inputs, *self.job.node.outputs)

    def cycles(self, rows: int) -> float:
        return _CYCLES_PER_ELEMENT * sum(tensor.type.elements for tensor in self.job.node.outputs)

    def emit(self) -> Call:
        op, node = self.op, self.job.node
        names = self._names()
        pointers = {
            name: f"{'const ' if index < len(node.inputs) else ''}{c_type(tensor.type.dtype)} *"
            for index, (name, tensor) in enumerate(zip(names, self.operands, strict=True))
        }
        if op.c_function:
            numbers = list(op.c_arguments(*node.input_types))
            scratch = {"scratch": "void *"} if self.scratch_bytes else {}
            types = [*pointers.values(), *("int32_t" if _is_whole(n) else "float" for n in numbers), *scratch.values()]
            prototype = f"extern void {op.c_function}({', '.join(types)});"
            body = f"{prototype}\n{op.c_function}({', '.join([*pointers, *map(c_number, numbers), *scratch])});"
        else:
            body = self._rendered(names)
        prelude = Definition(f"aotc_custom_{op.name}_prelude", textwrap.dedent(op.c_prelude).strip())
        function = define(
            Path(__file__).with_name("custom.c.j2"),
            f"aotc_custom_{op.name}",
            frame_bytes=C_FRAME_BYTES + op.c_stack_bytes,
            is_specialised=True,
            pointers=pointers,
            body=body,
        )
        return Call(replace(function, needs=(*function.needs, prelude)) if prelude.source else function)

    def _names(self) -> list[str]:
        """As in `infer`, then `output`. Several tensors of one name are numbered from 0."""
        node = self.job.node
        names: list[str] = []
        for parameter in self.op.signature().parameters.values():
            count = len(node.inputs) - len(names)
            is_variadic = parameter.kind is parameter.VAR_POSITIONAL
            names += [f"{parameter.name}{i}" for i in range(count)] if is_variadic else [parameter.name][:count]
        return names + ([f"output{i}" for i in range(len(node.outputs))] if node.outputs[1:] else ["output"])

    def _rendered(self, names: list[str]) -> str:
        environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        environment.filters["c"] = c_number
        types = {name: tensor.type for name, tensor in zip(names, self.operands, strict=True)}
        try:
            return environment.from_string(textwrap.dedent(self.op.c_template or "")).render(types, op=self.op).strip()
        except jinja2.TemplateError as error:
            raise InputError(f"The c_template of the custom operator {self.op.name!r} fails: {error}") from None


def _is_whole(number: float) -> bool:
    return isinstance(number, int | np.integer)


def c_number(number: float) -> str:
    """An integer, or a float32 that every compiler reads to the same bits."""
    if not math.isfinite(number):
        raise InputError(f"A custom operator hands its C code the number {number}, which is not finite.")
    return str(int(number)) if _is_whole(number) else f"{np.format_float_scientific(np.float32(number), trim='0')}f"


KERNELS = [Custom]
