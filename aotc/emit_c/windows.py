"""A window that slides in place. A ring only moves its head, and any other window moves its contents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aotc.ir import Array, Node, Tensor, row_count
from aotc.kernels.rows import row_bytes
from aotc.ops.rearrangement import strides
from aotc.ops.sliding import SlideWindow

HEAD_BYTES = 4


@dataclass(frozen=True)
class StateWindow:
    """Offsets are from the start of the state."""

    node: Node
    op: SlideWindow
    offset: int
    head_offset: int | None  # of a ring: where it notes which slot holds row 0

    @property
    def tensor(self) -> Tensor:
        return self.node.inputs[0]

    @cached_property
    def slot_offsets(self) -> Array:
        """Round the ring twice, so that the entries from the head on are a table of the window's rows."""
        rows = row_count(self.tensor.shape)
        return np.arange(2 * rows - 1) % rows * row_bytes(self.tensor)

    def rows_from(self, table: str, row: int = 0) -> str:
        """A C expression for the part of `slot_offsets` that starts at a row."""
        return f"{table} + aotc_load_word(state + {self.head_offset})" + (f" + {row}" if row else "")

    def in_order(self, state: bytes) -> bytes:
        """Its contents, from those of the whole state."""
        stored = state[self.offset : self.offset + self.tensor.type.nbytes]
        if self.head_offset is None:
            return stored
        start = int.from_bytes(state[self.head_offset :][:HEAD_BYTES], "little") * row_bytes(self.tensor)
        return stored[start:] + stored[:start]

    def turning(self, table: str, sources: Sequence[str]) -> Iterator[str]:
        """The lines of C that slide a ring, given where its other operands are."""
        rows, nbytes = row_count(self.tensor.shape), row_bytes(self.tensor)
        hop = self.op.hop * self._index_bytes // nbytes
        yield f"uint32_t head = aotc_load_word(state + {self.head_offset}) + {hop};"
        yield f"if (head >= {rows}) head -= {rows};"
        yield f"aotc_store_word(state + {self.head_offset}, head);"
        for source, (start, count) in zip(sources, self._refilled(), strict=True):
            if count == nbytes:
                yield _copy(f"state + {self.offset} + {table}[head + {start // nbytes}]", source, nbytes)
            else:
                slot = f"state + {self.offset} + {table}[head + {start // nbytes} + y]"
                yield f"for (int y = 0; y < {count // nbytes}; y++) {_copy(slot, f'{source} + y * {nbytes}', nbytes)}"

    def shifting(self, sources: Sequence[str]) -> Iterator[str]:
        """Likewise for any other window. What moves from one outer index into the one before is then overwritten."""
        nbytes, step = self.tensor.type.nbytes, self.op.hop * self._index_bytes
        span = self.tensor.shape[self.op.axis] * self._index_bytes
        to, source = f"state + {self.offset}", f"state + {self.offset + step}"
        if step % 4:
            yield f"aotc_move_down({to}, {source}, {nbytes - step});"
        else:  # the state has room for whole words
            yield f"aotc_copy_words({to}, {source}, {-(-(nbytes - step) // 4)});"
        for source, (start, count) in zip(sources, self._refilled(), strict=True):
            if span == nbytes:
                yield _copy(f"state + {self.offset + start}", source, count, start)
            else:
                copy = _copy(f"state + {self.offset + start} + i * {span}", f"{source} + i * {count}", count, span)
                yield f"for (int i = 0; i < {nbytes // span}; i++) {copy}"

    @property
    def _index_bytes(self) -> int:
        return strides(self.tensor.shape)[self.op.axis] * self.tensor.type.dtype.size

    def _refilled(self) -> list[tuple[int, int]]:
        """Where the newest part starts within an outer index, and its bytes; then likewise any oldest."""
        whole, newest, *oldest = (x.shape[self.op.axis] * self._index_bytes for x in self.node.inputs)
        return [(whole - newest, newest), *((0, count) for count in oldest)]


def _copy(to: str, source: str, nbytes: int, offset: int = 0) -> str:
    """`to` is as aligned as `offset`, and `source` as `nbytes`."""
    if nbytes % 4 or offset % 4:
        return f"AOTC_MEMCPY({to}, {source}, {nbytes});"
    return f"aotc_copy_words({to}, {source}, {nbytes // 4});"
