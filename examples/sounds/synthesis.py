"""Makes the sounds that the model is trained and tried on. Each comes out differently every time."""

import numpy as np

RATE = 16000
CLASSES = ("alarm", "background", "knock", "whistle")
EVENT_SECONDS = 0.6
TIMES = np.arange(round(EVENT_SECONDS * RATE)) / RATE


def alarm(rng):
    """Beeps of one pitch."""
    phase = 2 * np.pi * rng.uniform(800, 2400) * TIMES
    return (np.sin(phase) + np.sin(3 * phase) / 3) * (TIMES % rng.uniform(0.14, 0.2) < 0.08)


def knock(rng):
    """Three thumps that die away."""
    since = TIMES % rng.uniform(0.2, 0.24)
    thump = np.sin(2 * np.pi * rng.uniform(150, 400) * since) + 0.3 * rng.normal(size=len(TIMES))
    return thump * np.exp(-since / rng.uniform(0.01, 0.03))


def whistle(rng):
    """A tone that glides up or down."""
    pitch = np.linspace(*rng.permutation([rng.uniform(900, 1400), rng.uniform(2000, 3000)]), len(TIMES))
    return np.sin(2 * np.pi * pitch.cumsum() / RATE) * np.hanning(len(TIMES)) ** 0.3


EVENTS = {"alarm": alarm, "knock": knock, "whistle": whistle}


def recording(rng, seconds, events):
    """Hiss and hum as int16, with each of the (class, start in seconds) on top."""
    times = np.arange(seconds * RATE) / RATE
    sound = 10 ** rng.uniform(-3, -1.8) * (
        rng.normal(size=len(times)) + np.sin(2 * np.pi * rng.uniform(50, 200) * times)
    )
    for name, start in events:
        if name in EVENTS:
            sound[round(start * RATE) :][: len(TIMES)] += rng.uniform(0.1, 0.5) * EVENTS[name](rng)
    return np.rint(sound.clip(-1, 1) * 32767).astype(np.int16)
