"""Instructions as data, a function builder, a scheduler and a cost model. It knows no neural network."""

from aotc.asm.function import Function, OutOfRegistersError
from aotc.asm.instruction_set import CORE, SP, VECTOR, InstructionSet
from aotc.asm.operands import (
    Address,
    Label,
    Lane,
    Register,
    at,
    indexed,
    post_increment,
    pre_increment,
    register_list,
    writeback,
)
from aotc.asm.routine import Routine
from aotc.asm.tuning.microarchitecture import Microarchitecture

__all__ = [
    "CORE",
    "SP",
    "VECTOR",
    "Address",
    "Function",
    "InstructionSet",
    "Label",
    "Lane",
    "Microarchitecture",
    "OutOfRegistersError",
    "Register",
    "Routine",
    "at",
    "indexed",
    "post_increment",
    "pre_increment",
    "register_list",
    "writeback",
]
