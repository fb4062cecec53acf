"""Layers that differ only in their parameters and addresses share one function, which finds those in a table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aotc.emit_c.lines import array, indented, plus
from aotc.emit_c.shared import Builds
from aotc.kernels.footprints import STAGED_CELL_BYTES

_LEAST_MEMBERS = 8  # fewer would not repay the table's cycles
MEMBER_BYTES = 12  # in flash, beyond its parameters


class InArena(NamedTuple):
    """A contiguous operand."""

    offset: int
    pitch: int

    def __str__(self) -> str:
        return f"{{{plus('arena', self.offset)}, NULL, {self.pitch}}}"


class Staging(NamedTuple):
    """A kernel reads one of its constants from a copy in the arena."""

    field: str  # of its parameters
    offset: int
    nbytes: int  # whole words
    copy: str  # a function, which takes cells

    def lines(self, struct: str | None) -> Iterator[str]:
        """The last cell overlaps the one before."""
        cells, rest = divmod(self.nbytes, STAGED_CELL_BYTES)
        for start, count in [(0, cells), *[(self.nbytes - STAGED_CELL_BYTES, 1)] * bool(rest)]:
            source = plus(f"(const int8_t *)p.{self.field}", start)
            yield f"{self.copy}({source}, {plus('arena', self.offset + start)}, {count});"
        yield f"{struct} staged = p;"
        yield f"staged.{self.field} = (const void *)({plus('arena', self.offset)});"


@dataclass(frozen=True)
class Site:
    """The call of a kernel."""

    function: str
    struct: str | None
    fields: Sequence[str]  # lines that initialise the struct
    operands: Sequence[InArena | str]
    scratch: int | None
    staging: Staging | None = None

    @property
    def likeness(self) -> object:
        operands = (each.pitch if isinstance(each, InArena) else each for each in self.operands)
        return self.function, self.struct, self.scratch is None, *operands

    @property
    def offsets(self) -> list[int]:
        in_arena = [each.offset for each in self.operands if isinstance(each, InArena)]
        return in_arena if self.scratch is None else [*in_arena, self.scratch]

    def lines(self) -> list[str]:
        parameters = [f"static const {self.struct} p = {{", *self.fields, "};"] if self.struct else []
        scratch = "NULL" if self.scratch is None else plus("arena", self.scratch)
        parameters += self.staging.lines(self.struct) if self.staging else ()
        return parameters + self.calling(list(map(str, self.operands)), "&staged" if self.staging else "&p", scratch)

    def calling(self, operands: list[str], parameters: str, scratch: str) -> list[str]:
        call = f"{self.function}({parameters if self.struct else 'NULL'}, tensors, {scratch}, first, end);"
        return [*array("const aotc_rows tensors", operands), call]


def alike_groups(sites: Mapping[int, Mapping[Builds, Site]]) -> Iterator[list[int]]:
    groups = defaultdict(list)
    for index, builds in sites.items():
        if all(site.offsets and not site.staging for site in builds.values()):
            groups[tuple((build, site.likeness) for build, site in builds.items())].append(index)
    return (group for group in groups.values() if len(group) >= _LEAST_MEMBERS)


def table_driven(sites: Sequence[Site], members: str) -> list[str]:
    """The body of a function that takes the `layer`. The table `members` has each layer's place among its like."""
    first, count = sites[0], len(sites[0].offsets)
    offset_t = "uint16_t" if max(max(site.offsets) for site in sites) < 1 << 16 else "uint32_t"
    lines = [f"static const {offset_t} offsets[][{count}] = {{"]
    lines += [*indented(f"{{{', '.join(map(str, site.offsets))}}}," for site in sites), "};"]
    if first.struct:
        structs = (line for site in sites for line in ("{", *site.fields, "},"))
        lines += [f"static const {first.struct} p[] = {{", *indented(structs), "};"]
    lines.append(f"const int member = {members}[layer];")
    addresses = (f"arena + offsets[member][{position}]" for position in range(count))
    operands = [f"{{{next(addresses)}, NULL, {x.pitch}}}" if isinstance(x, InArena) else x for x in first.operands]
    return lines + first.calling(operands, "&p[member]", next(addresses, "NULL"))
