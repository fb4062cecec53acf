"""Lets any kernel compute a node under other shapes, which mean the same bytes."""

from typing import Any

from aotc.ir import Tensor
from aotc.kernels.contract import Job, Kernel


class Reshaped(Kernel):
    """Stands for a kernel of a twin job, whose operands are its own in order."""

    how: str  # the twin differs, to follow the kernel's name

    def __init__(self, job: Job, inner: Kernel) -> None:
        super().__init__(job)
        self.inner, self.scratch_bytes, self.instruction_set = inner, inner.scratch_bytes, inner.instruction_set
        self.least_cycles, self.extra_flash_bytes = inner.least_cycles, inner.extra_flash_bytes
        self.isa = inner.isa

    @property
    def name(self) -> str:
        return f"{self.inner.name} {self.how}"

    @property
    def source(self) -> Any:
        return self.inner.source

    @property
    def operands(self) -> tuple[Tensor, ...]:
        own, inner = self.job.node, self.inner.job.node
        originals = dict(zip((*inner.inputs, inner.output), (*own.inputs, own.output), strict=True))
        return tuple(originals[x] for x in self.inner.operands)

    @property
    def sweeps(self) -> float:
        return self.inner.sweeps


def innermost(kernel: Kernel) -> Kernel:
    """The one that does the work."""
    return innermost(kernel.inner) if isinstance(kernel, Reshaped) else kernel
