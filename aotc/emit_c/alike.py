"""Layers that differ only in their parameters and addresses share one function, which finds those in a table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from aotc.emit_c.lines import BASES, array, indented, plus, spelled
from aotc.emit_c.shared import Builds
from aotc.kernels.footprints import STAGED_CELL_BYTES
from aotc.plan import Address

_LEAST_MEMBERS = 8  # fewer would not repay the table's cycles
MEMBER_BYTES = 12  # in flash, beyond its parameters


class InArena(NamedTuple):
    """A contiguous operand."""

    address: Address
    pitch: int

    def __str__(self) -> str:
        return f"{{{spelled(self.address)}, NULL, {self.pitch}}}"


class Staging(NamedTuple):
    """A kernel reads one of its constants from a copy in the arena."""

    field: str  # of its parameters
    address: Address
    nbytes: int  # whole words
    copy: str  # a function, which takes cells

    def lines(self, struct: str | None) -> Iterator[str]:
        """The last cell overlaps the one before."""
        cells, rest = divmod(self.nbytes, STAGED_CELL_BYTES)
        for start, count in [(0, cells), *[(self.nbytes - STAGED_CELL_BYTES, 1)] * bool(rest)]:
            source = plus(f"(const int8_t *)p.{self.field}", start)
            yield f"{self.copy}({source}, {spelled(self.address.plus(start))}, {count});"
        yield f"{struct} staged = p;"
        yield f"staged.{self.field} = (const void *)({spelled(self.address)});"


class Fetch(NamedTuple):
    to: Address
    constant: str
    nbytes: int

    def __str__(self) -> str:
        return f"aotc_fetch({spelled(self.to)}, {self.constant}, {self.nbytes});"


@dataclass(frozen=True)
class Site:
    """The call of a kernel."""

    function: str
    struct: str | None
    fields: Sequence[str]  # lines that initialise the struct
    operands: Sequence[InArena | str]
    scratch: Address | None
    staging: Staging | None = None
    fetches: Sequence[Fetch] = ()  # if it has any, its parameters point into the arena
    is_prefetched: bool = False  # by the loop around it

    @property
    def likeness(self) -> object:
        operands = (each.pitch if isinstance(each, InArena) else each for each in self.operands)
        return self.function, self.struct, self.scratch is None, *operands, *(each.arena for each in self.addresses)

    @property
    def addresses(self) -> list[Address]:
        in_arena = [each.address for each in self.operands if isinstance(each, InArena)]
        return in_arena if self.scratch is None else [*in_arena, self.scratch]

    def lines(self) -> list[str]:
        storage = "const" if self.fetches else "static const"
        parameters = [f"{storage} {self.struct} p = {{", *self.fields, "};"] if self.struct else []
        if self.fetches and not self.is_prefetched:
            parameters += ["if (first == 0) {", *indented(map(str, self.fetches)), "}"]
        scratch = "NULL" if self.scratch is None else spelled(self.scratch)
        parameters += self.staging.lines(self.struct) if self.staging else ()
        return parameters + self.calling(list(map(str, self.operands)), "&staged" if self.staging else "&p", scratch)

    def calling(self, operands: list[str], parameters: str, scratch: str) -> list[str]:
        call = f"{self.function}({parameters if self.struct else 'NULL'}, tensors, {scratch}, first, end);"
        return [*array("const aotc_rows tensors", operands), call]


def alike_groups(sites: Mapping[int, Mapping[Builds, Site]]) -> Iterator[list[int]]:
    groups = defaultdict(list)
    for index, builds in sites.items():
        if all(site.addresses and not (site.staging or site.fetches) for site in builds.values()):
            groups[tuple((build, site.likeness) for build, site in builds.items())].append(index)
    return (group for group in groups.values() if len(group) >= _LEAST_MEMBERS)


def table_driven(sites: Sequence[Site], members: str) -> list[str]:
    """The body of a function that takes the `layer`. The table `members` has each layer's place among its like."""
    first, offsets = sites[0], [[each.offset for each in site.addresses] for site in sites]
    offset_t = "uint16_t" if max(map(max, offsets)) < 1 << 16 else "uint32_t"
    lines = [f"static const {offset_t} offsets[][{len(first.addresses)}] = {{"]
    lines += [*indented(f"{{{', '.join(map(str, each))}}}," for each in offsets), "};"]
    if first.struct:
        structs = (line for site in sites for line in ("{", *site.fields, "},"))
        lines += [f"static const {first.struct} p[] = {{", *indented(structs), "};"]
    lines.append(f"const int member = {members}[layer];")
    addresses = (f"{BASES[each.arena]} + offsets[member][{i}]" for i, each in enumerate(first.addresses))
    operands = [f"{{{next(addresses)}, NULL, {x.pitch}}}" if isinstance(x, InArena) else x for x in first.operands]
    return lines + first.calling(operands, "&p[member]", next(addresses, "NULL"))
