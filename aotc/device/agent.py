"""Drives one model on a device that runs the agent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

from aotc.device.channel import Channel, SessionLostError, malformed_reply, reply_words
from aotc.device.model import Case, Interface
from aotc.device.protocol import MAX_CHUNK_BYTES, VERSION, Overrun, Region, Request
from aotc.errors import ToolError

_Result = TypeVar("_Result")
_RESETS_ALLOWED = 3
_PROGRESS_REPORTS = 16
_SMALLEST_CHUNK = 32


@dataclass(frozen=True)
class RunReport:
    ticks: int
    stack_bytes: int  # 0 where the agent cannot measure it
    overrun: Overrun


@dataclass(frozen=True)
class Inference:
    outputs: Case
    report: RunReport


class Agent:
    """Any request may raise SessionLostError: group those that belong together with `uninterrupted`."""

    def __init__(self, channel: Channel, model: Interface, build_id: int) -> None:
        self.channel, self.model, self._build_id = channel, model, build_id
        self.on_bytes_sent: Callable[[int], None] = lambda count: None
        self.resets = 0
        self._inputs: Case = ()
        self._history: list[Case] = []  # the inputs that made the state
        self._state_is_stale = True
        self._noise_seed = 0
        self._chunk = self._largest_chunk = 0
        self._greet()

    def infer(self, inputs: Case) -> Inference:
        """One whole inference, which continues from the last if the model has state."""

        def attempt() -> Inference:
            self.load(inputs)
            report = self.run(0, self.model.steps)
            first = Region.FIRST_TENSOR + len(inputs)
            return Inference([self.read(first + i, 0, n) for i, n in enumerate(self.model.output_bytes)], report)

        inference = self.uninterrupted(attempt)
        if self.model.stateful:
            self._history.append(inputs)
        self._state_is_stale = False
        return inference

    def rewind(self, history: Sequence[Case]) -> None:
        """Makes the next inference start from the state that these inputs lead to after a reset."""
        self._history, self._state_is_stale = list(history) if self.model.stateful else [], True

    def uninterrupted(self, work: Callable[[], _Result]) -> _Result:
        """Does `work`, which starts with `load`, and starts it again if the device is reset meanwhile."""
        for _ in range(_RESETS_ALLOWED + 1):
            try:
                return work()
            except SessionLostError:
                self.resets += 1
                self._state_is_stale = True
                self._greet()
        raise ToolError(
            f"The device on {self.channel.link.name} keeps resetting. Check for a watchdog, a brown-out, "
            "a stack overflow, or a fault handler that reboots."
        )

    def load(self, inputs: Case) -> None:
        """Fills the arena with noise and writes the inputs, after rebuilding the state if it was lost."""
        fresh = self._state_is_stale
        for earlier in self._history if fresh else ():
            self._prepare(earlier, fresh)
            self.run(0, self.model.steps)
            fresh = False
        self._prepare(inputs, fresh)
        self._state_is_stale = True  # until a whole inference has been run and recorded

    def run(self, first: int, end: int) -> RunReport:
        """Runs these steps of the schedule, pausing to write the rows of a streamed input as they fall due."""
        edges = sorted({first, *(feed.step for feed in self.model.feeds_between(first, end))})
        ticks, stack_bytes, overrun = 0, 0, 0
        for start, stop in pairwise([*edges, end]):
            for feed in self.model.feeds_between(start, start + 1):
                rows = self._inputs[0][feed.input_offset : feed.input_offset + feed.nbytes]
                self._write(Region.ARENA, feed.arena_offset, rows)
            reply = self.channel.ask(Request.RUN, start, stop, max(1, self.model.steps // _PROGRESS_REPORTS))
            low, high, depth, overrun = reply_words(reply, 4)
            ticks, stack_bytes = ticks + (high << 32 | low), max(stack_bytes, depth)
        return RunReport(ticks, stack_bytes, Overrun(overrun))

    def checksum(self, region: int, offset: int, count: int) -> int:
        return reply_words(self.channel.ask(Request.CHECKSUM, region, offset, count), 1)[0]

    def read(self, region: int, offset: int, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            wanted = min(self._chunk, count - len(data))
            if len(chunk := self._transfer(Request.READ, region, offset + len(data), wanted)) != wanted:
                raise malformed_reply()
            data += chunk
        return bytes(data)

    def _prepare(self, inputs: Case, fresh: bool) -> None:
        self._inputs = inputs
        self._noise_seed += 1
        self.channel.ask(Request.PREPARE, self._noise_seed, fresh)
        for region, data in enumerate(() if self.model.feeds else inputs, Region.FIRST_TENSOR):
            self._write(region, 0, data)

    def _write(self, region: int, offset: int, data: bytes) -> None:
        sent = 0
        while chunk := data[sent : sent + self._chunk]:
            self._transfer(Request.WRITE, region, offset + sent, data=chunk)
            sent += len(chunk)
            self.on_bytes_sent(len(chunk))

    def _transfer(self, kind: Request, *words: int, data: bytes = b"") -> bytes:
        """Short frames survive a noisy line better, so the chunk shrinks with each repeat, and grows back slowly."""
        repeats = self.channel.repeats
        body = self.channel.ask(kind, *words, data=data)
        wanted = self._chunk + _SMALLEST_CHUNK if self.channel.repeats == repeats else self._chunk // 2
        self._chunk = min(max(wanted, _SMALLEST_CHUNK), self._largest_chunk)
        return body

    def _greet(self) -> None:
        reply = self.channel.ask(Request.HELLO, self._build_id)
        (version,) = reply_words(reply, 1)
        if version > VERSION:
            raise ToolError(
                f"The firmware speaks version {version} of the protocol, and this aotc speaks versions up to "
                f"{VERSION}. Upgrade aotc, or generate the firmware again with this release, and flash it."
            )
        _, build_id, largest_chunk, steps = reply_words(reply, 4)
        if build_id != self._build_id:
            raise ToolError(
                f"The firmware is stale: it holds build {build_id:08x}, and this model with these options is build "
                f"{self._build_id:08x}. Build and flash it again (--flash), or give the options that it was "
                "compiled with."
            )
        if not version or steps != self.model.steps or not largest_chunk:
            raise malformed_reply()
        self._chunk = self._largest_chunk = min(largest_chunk, MAX_CHUNK_BYTES)
