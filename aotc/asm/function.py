"""The one builder. A micro-kernel is a whole function of assembly, so no compiler or optimisation level changes it."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import cast

from aotc.asm.instruction_set import CORE, SP, WORD, InstructionSet, Line
from aotc.asm.instructions import Instruction, Pipe
from aotc.asm.operands import Address, CallerSlot, Indexing, Label, Operand, Register, at, registers_in
from aotc.asm.registers import Allocator, OutOfRegistersError
from aotc.asm.routine import Block, Frequency, Routine, Trips
from aotc.asm.schedule import schedule

__all__ = ["Function", "OutOfRegistersError"]

_MOST_GOVERNED = 4  # instructions that one can make conditional


class Function(Allocator):
    """Call it to append an instruction: `asm("smlad", total, pair, weights, total)`.

    Loops say how often they run, and branches how often they are taken: that is all that a cost needs.
    """

    def __init__(self, isa: InstructionSet, name: str, parameters: Sequence[str], summary: str) -> None:
        """`parameters` are C declarations such as "const int8_t *in". Those that come in registers hold them."""
        super().__init__(isa, name)
        self._parameters, self._summary = parameters, summary
        self._blocks: list[Block] = [Block(Frequency())]
        self._detours: list[Block] = []
        self._frequency, self._labels = Frequency(), 0
        self._placed: set[Label] = set()
        self._slots: dict[str, int] = {}
        self.stores_apart = False  # set it if nothing that is stored through a pointer is ever loaded
        self._mode: Hashable = None
        self._is_mode_certain = False
        self._owed, self._moved = Counter[Register](), Counter[Register]()  # bytes, by pointer
        self._last_access: dict[Register, int] = {}  # its index in the block
        roles = [re.findall(r"\w+", declaration)[-1] for declaration in parameters]
        pairs = zip(roles, isa.arguments, strict=False)
        self.arguments = [self.take(role, among=[physical]) for role, physical in pairs]
        self.stack_arguments = [at(SP, CallerSlot(index)) for index in range(len(roles) - len(self.arguments))]

    def __call__(self, mnemonic: str, *operands: Operand, note: str = "", taken: float | None = None) -> None:
        """Unless it says otherwise, a branch counts as taken if it goes back or has no condition."""
        if self._owed or self._last_access:
            for operand in operands:
                for register in registers_in(operand):
                    if register in self._owed or register in self._last_access:
                        self._settle(register)
        instruction = self._instruction(mnemonic, operands, note)
        if instruction.opcode.timing.pipe is not Pipe.BRANCH:
            self._blocks[-1].instructions.append(instruction)
            return
        goes_forward = instruction.target is not None and instruction.target not in self._placed
        instruction.taken = float(mnemonic == self.isa.jump or not goes_forward) if taken is None else taken
        block = self._blocks[-1].instructions
        before = len(block)
        self._settle_all()
        assert all(each.writes.isdisjoint(instruction.reads) for each in block[before:]), "a step spoils the flags"
        block.append(instruction)
        self._start_block()

    def emit(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self(*line)

    def finish(self, is_in_order: bool = False) -> Routine:
        """The registers to save are those that some instruction writes. Code stays in order for another scheduler."""
        self._owed.clear()
        written = set[str]().union(*(each.writes for block in self._all_blocks for each in block.instructions))
        frame = self.isa.frame(written, WORD * len(self._slots))
        if self.isa.is_scheduled and not is_in_order:
            for block in (each for each in self._all_blocks if not each.is_as_written):
                block.instructions = schedule(block.instructions)
        entry, exit = (
            Block(Frequency(), None, [self.isa.instruction(*line) for line in lines])
            for lines in (frame.entry, frame.exit)
        )
        exit.is_as_written = True  # it may return by a load
        blocks = [entry, *self._blocks, exit, *self._detours]
        return Routine(self.isa, self.name, self._parameters, self._summary, blocks, frame.nbytes, self.stores_apart)

    # Values

    def constant(self, role: str, value: int, among: Sequence[str] | None = None) -> Register:
        self.set(register := self.take(role, among=among), value)
        return register

    def set(self, register: Register, value: int) -> None:
        self.emit(self.isa.set(register, int(value)))

    def move(self, to: Register, source: Register) -> None:
        self.emit(self.isa.move(to, source))

    def add_constant(self, total: Register, base: Register, constant: int) -> None:
        """Of any size. A large one may need a free register."""
        if constant:
            with self.scope():
                self.emit(self.isa.add(total, base, int(constant), lambda: self.take("addend")))
        elif total != base:
            self.move(total, base)

    def load(self, role: str, address: Address, among: Sequence[str] | None = None) -> Register:
        """A word, into a new register."""
        self(self.isa.load_word, register := self.take(role, CORE, among), address)
        return register

    def store(self, register: Register, address: Address) -> None:
        self(self.isa.store_word, register, address)

    def set_mode(self, mode: Hashable, line: Line, is_forced: bool = False) -> None:
        """Emits the line that sets the mode register, unless it is sure to hold this mode already."""
        if is_forced or not self._is_mode_certain or mode != self._mode:
            self(*line)
        self._mode, self._is_mode_certain = mode, True

    # The frame

    def slot(self, name: str) -> Address:
        """A word of the frame. Slots lie in the order in which they are first named."""
        return at(SP, self._slots.setdefault(name, WORD * len(self._slots)))

    def save(self, *registers: Register) -> None:
        """Each to the slot that is named after its role."""
        for register in registers:
            self.store(register, self.slot(register.role))

    def restore(self, *registers: Register) -> None:
        for register in registers:
            self(self.isa.load_word, register, self.slot(register.role))

    def spill(self, *registers: Register) -> None:
        self.save(*registers)
        self.release(*registers)

    def fetch(self, slot: str, role: str = "") -> Register:
        """A new register with a slot's value."""
        return self.load(role or slot, self.slot(slot))

    # Pointers

    def advance(self, pointer: Register, nbytes: int) -> None:
        """Here and now."""
        self.add_constant(pointer, pointer, nbytes)
        self._moved[pointer] += nbytes

    def stream(self, mnemonic: str, data: Register, pointer: Register, prefix: str = "", misaligned: float = 0) -> None:
        """A load or a store that moves its pointer past what it accessed, as late and as cheaply as can be.

        `prefix` is an instruction that must come just before it.
        """
        opcode = self.isa.table.find(mnemonic, 2)
        if opcode.steps or self._owed[pointer] not in opcode.offsets:
            self._settle(pointer)
        self._settle(data)
        block = self._blocks[-1].instructions
        block += [self._instruction(prefix, ())] if prefix else []
        block.append(self._instruction(mnemonic, (data, at(pointer, self._owed[pointer], misaligned))))
        self._last_access[pointer] = len(block) - 1
        self.skip(pointer, opcode.access_bytes)

    def skip(self, pointer: Register, nbytes: int) -> None:
        """Like `advance`, but put off: it costs nothing if an access through the pointer can take the step."""
        self._owed[pointer] += nbytes
        self._moved[pointer] += nbytes

    def forget(self, *pointers: Register) -> None:
        """They will not be read again, so they need not take the steps that were put off."""
        for pointer in pointers:
            self._owed.pop(pointer, None)

    @contextmanager
    def stepping(self, pointer: Register, nbytes: int) -> Iterator[None]:
        """Leaves the pointer `nbytes` further on, however `stream`, `skip` and `advance` move it inside."""
        goal = self._moved[pointer] + nbytes
        yield
        self.skip(pointer, goal - self._moved[pointer])

    # Control

    def label(self) -> Label:
        self._labels += 1
        return Label(self._labels)

    def place(self, label: Label) -> Label:
        self._placed.add(label)
        self._is_mode_certain = False
        self._start_block(label)
        return label

    @contextmanager
    def running(self, share: Trips) -> Iterator[None]:
        """Tells the cost model that the body runs so often for each time that the code around it does."""
        outside, self._frequency = self._frequency, self._frequency.times(share)
        self._start_block()
        yield
        self._frequency = outside
        self._start_block()

    @contextmanager
    def as_written(self) -> Iterator[None]:
        """For code that a computed jump enters: no instruction of it is moved or widened."""
        self._start_block()
        first = len(self._blocks) - 1
        yield
        for block in self._blocks[first:]:
            block.is_as_written = True
        self._start_block()

    @contextmanager
    def loop(self, trips: Trips) -> Iterator[Label]:
        """Gives the label of the top. The body ends with the branch back to it, and its registers are released."""
        entries, before = self._frequency, self._moved.copy()
        with self.running(trips), self.scope():
            yield (top := self.place(self.label()))
        closing = next(b for b in reversed(self._blocks) if b.instructions and b.instructions[-1].target == top)
        closing.exits = entries
        if isinstance(trips, int):
            for pointer, moved in list(self._moved.items()):
                self._moved[pointer] += (moved - before[pointer]) * (trips - 1)

    @contextmanager
    def until(self, pointer: Register, end: Register | Address, trips: Trips) -> Iterator[None]:
        """A loop that runs at least once. The body moves the pointer."""
        with self.loop(trips) as top:
            yield
            self.branch_unless_at(pointer, end, top)

    @contextmanager
    def counted(self, left: Register, trips: Trips, step: int = 1) -> Iterator[None]:
        """A loop that counts a positive register down to zero or less."""
        with self.loop(trips) as top:
            yield
            self.emit(self.isa.count_down(left, step, top))

    @contextmanager
    def repeated(self, trips: int) -> Iterator[None]:
        with self.scope(), self.counted(self.constant("left", trips), trips) if trips > 1 else nullcontext():
            yield

    @contextmanager
    def repeated_in_frame(self, slot: str, trips: int) -> Iterator[None]:
        """Like `repeated`, but counts in a slot, so that the body may have every register."""
        if trips == 1:
            with self.scope():
                yield
            return
        self.spill(self.constant(slot, trips))
        with self.loop(trips) as top:
            with self.scope():
                yield
            self._settle_all()
            *count, branch = self.isa.count_down(left := self.fetch(slot), 1, top)
            self.emit(count)
            self.save(left)
            self(*branch)

    def in_batches(self, count: int, size: int, emit: Callable[[int], None]) -> None:
        """Has `emit` write the code for `count` items, telling it how many to take at once."""
        rounds, rest = divmod(count, size)
        if rounds > 2:
            with self.repeated(rounds):
                emit(size)
        for each in [size] * (rounds <= 2) * rounds + [rest] * bool(rest):
            with self.scope():
                emit(each)

    def branch_unless_at(self, pointer: Register, end: Register | Address, target: Label) -> None:
        with self.scope():
            limit = end if isinstance(end, Register) else self.load("end", end)
            self.emit(self.isa.branch_unless_equal(pointer, limit, target))

    @contextmanager
    def skipped_if(self, branch: str, *operands: Operand, taken: float) -> Iterator[None]:
        self(branch, *operands, after := self.label(), taken=taken)
        with self.running(1 - taken):
            yield
        self.place(after)

    @contextmanager
    def detour_if(self, branch: str, *operands: Operand, taken: float = 0, back: Label | None = None) -> Iterator[None]:
        """The body is rare and goes out of line, so the usual path takes no jump. It returns to here, or to `back`."""
        self(branch, *operands, there := self.label(), taken=taken)
        back = back or self.place(self.label())
        usual, mode, self._blocks = self._blocks, self._mode, [Block(self._frequency)]
        with self.running(taken):
            self.place(there)
            yield
            self(self.isa.jump, back)
        self._detours += self._blocks
        self._blocks, self._mode, self._is_mode_certain = usual, mode, False

    def place_detours(self) -> None:
        """Here, where only branches may lead. Otherwise they follow the return, beyond a short branch's reach."""
        self._blocks += self._detours
        self._detours = []
        self._start_block()

    @property
    def _all_blocks(self) -> list[Block]:
        return self._blocks + self._detours

    def _instruction(self, mnemonic: str, operands: Sequence[Operand], note: str = "") -> Instruction:
        return Instruction(self.isa.table.find(mnemonic, len(operands)), operands, note, self._mode)

    def _start_block(self, label: Label | None = None) -> None:
        self._settle_all()
        self._blocks.append(Block(self._frequency, label))

    def _settle_all(self) -> None:
        for pointer in [*self._owed, *self._last_access]:
            self._settle(pointer)

    def _settle(self, pointer: Register) -> None:
        """Makes the register hold what the books say."""
        step, index = self._owed.pop(pointer, 0), self._last_access.pop(pointer, None)
        block = self._blocks[-1].instructions
        if step and index is not None and step in (access := block[index]).opcode.steps:
            address = Address(pointer, step, Indexing.POST_INCREMENT, cast(Address, access.address).misaligned)
            block[index] = Instruction(access.opcode, (access.operands[0], address), access.note, access.mode)
        elif step:
            recent = enumerate(reversed(block[-_MOST_GOVERNED:]))
            assert all(each.opcode.governs <= since for since, each in recent), "a step would be conditional"
            self.add_constant(pointer, pointer, step)
