"""Compiles the digit classifier for a Cortex-M4, proves the C in an emulator, and has it read a digit."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
MODEL, SAMPLES = "examples/digits/digits.tflite", "examples/digits/samples.npz"
SHADES = " .:-=+*#%@"


def aotc(*arguments):
    print(f"\n$ aotc {shlex.join(arguments)}", flush=True)
    if status := subprocess.run([sys.executable, "-m", "aotc", *arguments], cwd=ROOT, check=False).returncode:
        sys.exit(status)


def draw(image):
    for row in image.reshape(8, 8).astype(int):
        print("   ", "".join(2 * SHADES[(pixel + 128) * len(SHADES) // 256] for pixel in row))


def main(output="build/digits"):
    target, scores_file = ("--target", "cortex-m4"), f"{output}/scores.npy"
    aotc("compile", MODEL, *target, "--name", "digits", "-o", output)
    aotc("verify", MODEL, *target, "--input", SAMPLES)
    aotc("run", MODEL, *target, "--input", SAMPLES, "--dequantize", "-o", scores_file)

    samples, scores = np.load(ROOT / SAMPLES), np.load(ROOT / scores_file)[:, 0]
    predictions, labels = scores.argmax(1), samples["labels"]
    print()
    draw(samples["image"][0])
    print(f"\nThe compiled C reads this as {predictions[0]}, with a score of {scores[0].max():.3f}. It is {labels[0]}.")
    print(f"It is right on {(predictions == labels).sum()} of {len(labels)} images that were held out of training.")


if __name__ == "__main__":
    main(*sys.argv[1:])
