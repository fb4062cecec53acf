"""Reads a sound file as one channel at a model's rate, and cuts it into runs."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array
from aotc.problems import Warn

MAX_SAMPLES = 1 << 27  # of all channels together, and again after resampling
_LOUDEST = 4  # a float file may pass full scale by this factor
_NEGLIGIBLE_REST = 0.1  # of a window
_UNKNOWN_LENGTH = 0x7FFF0000  # a recorder that writes to a pipe puts this or more in the header


@dataclass(frozen=True)
class Sound:
    samples: Array  # float32, with a full scale of 1
    rate: int


def read_sound(path: Path, rate: int | None, note: Warn) -> Sound:
    """At its own rate if none is given."""
    channels, own_rate = _decode(path, rate)
    if not channels.size:
        raise InputError("It holds no samples. Record it again, or leave it out.")
    if not (peak := float(np.abs(channels).max())) <= _LOUDEST:
        raise InputError(f"Its samples reach {peak:g}, where a float file's full scale is 1. Save it as 16-bit PCM.")
    if channels.shape[1] > 1:
        note("the channels were averaged")
    samples = channels.mean(axis=1)
    if rate in (None, own_rate):
        return Sound(samples, own_rate)
    import soxr

    assert rate
    lack = ", which cannot bring back the higher frequencies" * (own_rate < rate)
    note(f"the sound was resampled from {own_rate:,} to {rate:,} Hz{lack}")
    return Sound(soxr.resample(samples, own_rate, rate), rate)


def _decode(path: Path, rate: int | None) -> tuple[Array, int]:
    import soundfile

    try:
        with path.open("rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            if sound.frames * max(sound.channels, (rate or 0) / sound.samplerate) > MAX_SAMPLES:
                raise InputError(f"It holds more than {MAX_SAMPLES:,} samples. Split it, or give a part.")
            lengths = re.search(r"^data : (\d+) \(should be (\d+)\)", sound.extra_info, re.MULTILINE)
            if lengths and int(lengths[2]) < int(lengths[1]) < _UNKNOWN_LENGTH:
                raise InputError(f"It ends after {int(lengths[2]):,} of its {int(lengths[1]):,} bytes. Copy it again.")
            if re.search(r"lacks an end-of-stream bit.*Junk after the last page", sound.extra_info, re.DOTALL):
                raise InputError("It ends in the middle of a page. Copy it again.")
            return sound.read(sound.frames, dtype="float32", always_2d=True), sound.samplerate
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise InputError(f"It cannot be read as sound ({cause}). Save it again, as WAV or FLAC.") from None


def in_hops(sound: Sound, length: int, note: Warn) -> Array:
    """As a device would take it: the samples after the last whole hop are never run."""
    return _in_rows(sound, max(1, len(sound.samples) // length), length, note)


def in_windows(sound: Sound, length: int, note: Warn, *, only_first: bool) -> Array:
    count = 1 if only_first else max(1, math.ceil(len(sound.samples) / length - _NEGLIGIBLE_REST))
    if len(sound.samples) > count * length:
        note(f"the sound was cut to {'its first' if count == 1 else 'whole windows of'} {length / sound.rate:.3g} s")
    return _in_rows(sound, count, length, note)


def _in_rows(sound: Sound, count: int, length: int, note: Warn) -> Array:
    kept = sound.samples[: count * length]
    if len(kept) < count * length:
        note(f"silence was added at the end, to fill a run of {length / sound.rate:.3g} s")
    return np.pad(kept, (0, count * length - len(kept))).reshape(count, length)
