"""Requests and replies over a link that loses, spoils and repeats bytes."""

import secrets
import time

from aotc.device.link import Link
from aotc.device.protocol import MAX_FRAME_BYTES, Decoder, Frame, Reply, Request, pack_words, unpack_words
from aotc.errors import ToolError

_FIRST_PATIENCE, _LEAST_PATIENCE = 0.25, 0.04
_HEARD_BYTES = 80


class SessionLostError(ToolError):
    """The device has been reset, and has forgotten what it was told."""


class FaultError(ToolError):
    """The device took a processor fault."""

    def __init__(self, pc: int, cause: int, step: int) -> None:
        super().__init__(f"The device faulted at PC {pc:#010x}.")
        self.pc, self.cause, self.step = pc, cause, step  # the step is all ones outside a run


class Channel:
    """Sends one request at a time, and repeats it until it is answered or `seconds` pass with no progress."""

    def __init__(self, link: Link, seconds: float) -> None:
        self.link = link
        self.repeats = 0
        self._line_seconds = 2 * MAX_FRAME_BYTES * link.seconds_per_byte
        self._seconds = seconds + self._line_seconds
        self._patience = _FIRST_PATIENCE + self._line_seconds
        self._decoder = Decoder()
        self._sequence = secrets.randbits(32)  # so that replies to an earlier session are not taken for this one's
        self._has_answered = False

    def ask(self, kind: Request, *words: int, data: bytes = b"") -> bytes:
        self._sequence = (self._sequence + 1) % (1 << 32)
        request = Frame(self._sequence, kind, pack_words(*words) + data).encode()
        start = last_progress = repeat_at = time.monotonic()
        sent, step, heard, patience = 0, -1, b"", self._patience
        while (now := time.monotonic()) < last_progress + self._seconds:
            if now >= repeat_at:
                self.link.write(request)
                patience = min(patience * 1.5, self._seconds / 8 + self._line_seconds) if sent else patience
                sent, repeat_at = sent + 1, now + patience
            arrived = self.link.read()
            heard = (heard + arrived)[-_HEARD_BYTES:]
            for frame in self._decoder.feed(arrived):
                if frame.sequence != self._sequence or frame.kind < Reply.DONE:
                    continue
                if frame.kind != Reply.PROGRESS:
                    self._has_answered = True
                    if kind not in (Request.RUN, Request.HELLO):  # these take long for reasons of their own
                        self._learn(sent, time.monotonic() - start)
                    return _body(kind, frame)
                (reached,) = reply_words(frame.body, 1)
                if kind is Request.RUN and step < reached <= words[1]:
                    step, last_progress, repeat_at = reached, now, now + patience
        raise ToolError(self.link.trouble() or self._silence(kind, heard))

    def _learn(self, sent: int, seconds: float) -> None:
        """Follows the round-trip time. That of a repeated request is unknown, so it only argues for a longer wait."""
        self.repeats += sent - 1
        wanted = 1.5 * self._patience if sent > 1 else max(3 * seconds, 0.7 * self._patience)
        self._patience = max(_LEAST_PATIENCE + self._line_seconds, min(wanted, self._seconds / 8))

    def _silence(self, kind: Request, heard: bytes) -> str:
        wait = f"{self.link.name} for {self._seconds:.0f} s"
        if kind is Request.RUN:
            return f"The model made no progress on {wait}. If the board is just slow, raise --timeout."
        if self._has_answered:
            return f"The device stopped answering on {wait}. Check the cable, the board's power, and for line noise."
        if heard:
            return (
                f"No aotc agent answered on {wait}, though this arrived: {heard!r}. "
                "Check the baud rate, and that the firmware calls aotc_agent_poll (or add --flash)."
            )
        return (
            f"Nothing arrived on {wait}. Check that this is the board's port, that the firmware with the agent is "
            "flashed (add --flash), the baud rate, and that DTR or RTS does not hold the board in reset."
        )


def malformed_reply() -> ToolError:
    return ToolError("The device's reply breaks the protocol. Generate the firmware again, and flash it.")


def reply_words(body: bytes, count: int) -> tuple[int, ...]:
    """The first words of a reply. A later version may add more."""
    if len(words := unpack_words(body)) < count:
        raise malformed_reply()
    return words[:count]


def _body(kind: Request, frame: Frame) -> bytes:
    if frame.kind == Reply.LOST:
        raise SessionLostError("The device was reset.")
    if frame.kind == Reply.FAULT:
        raise FaultError(*reply_words(frame.body, 3))
    if frame.kind != Reply.DONE:
        raise ToolError(f"The agent refused a {kind.name} request. Generate the firmware again, and flash it.")
    return frame.body
