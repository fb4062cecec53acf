"""Compiles a sound classifier with its front end for a Cortex-M4, proves the C in an emulator, and has it listen."""

import itertools
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
from synthesis import CLASSES, RATE, recording

ROOT = Path(__file__).resolve().parents[2]
MODEL = "examples/sounds/sounds.tflite"
OPTIONS = ("--features", "micro_speech", "--hop", "10", "--target", "cortex-m4")
SECONDS_IN_A_RUN = 0.2  # ten frames
EVENTS = (("knock", 0.5), ("whistle", 2.3), ("alarm", 4.1))
THRESHOLD, RUNS_IN_A_ROW = 0.8, 2


def aotc(*arguments):
    print(f"\n$ aotc {shlex.join(arguments)}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "aotc", *arguments], cwd=ROOT, check=False).returncode:
        sys.exit(status)


def write_sounds(folder):
    """None of these was trained on."""
    rng = np.random.default_rng(1)
    for name, take in itertools.product(CLASSES, range(2)):
        (folder / "clips" / name).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / "clips" / name / f"{take}.wav", recording(rng, 1, [(name, 0.2)]), RATE)
    soundfile.write(folder / "room.wav", recording(rng, 6, EVENTS), RATE)


def decisions(scores):
    """What firmware would do: act once a class has been sure for several runs."""
    sure = [CLASSES[each.argmax()] if each.max() >= THRESHOLD else "background" for each in scores]
    for name, group in itertools.groupby(range(len(sure)), sure.__getitem__):
        if name != "background" and len(runs := list(group)) >= RUNS_IN_A_ROW:
            yield name, (runs[0] + RUNS_IN_A_ROW) * SECONDS_IN_A_RUN


def main(output="build/sounds"):
    write_sounds(ROOT / output)
    aotc("compile", MODEL, *OPTIONS, "--name", "sounds", "-o", output)
    aotc("verify", MODEL, *OPTIONS, "--input", f"{output}/clips")
    aotc("run", MODEL, *OPTIONS, "--input", f"{output}/room.wav", "--dequantize", "-o", f"{output}/scores.npy")

    print(f"\nThe classes are {', '.join(f'{index} {name}' for index, name in enumerate(CLASSES))}.")
    print(f"The recording has: {', '.join(f'{name} from {start} s' for name, start in EVENTS)}.")
    for name, seconds in decisions(np.load(ROOT / output / "scores.npy")):
        print(f"At {seconds:.1f} s the compiled C hears: {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
