"""Prints the processor time and peak memory of `aotc compile` on generated models of growing depth, size and length.

python bench/compile_time.py [--target CORE] [MODEL...]
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from aotc.errors import InputError


class TextModel:
    """A model in the text form, with random weights and scales that keep its activations spread out."""

    def __init__(self, height: int, width: int, channels: int) -> None:
        self.lines = ["aotc 1", f"input %t0: int8[1,{height},{width},{channels}] {{scale=0.05, zero_point=0}}"]
        self.last, self.channels = "%t0", channels

    def conv(self, filters: int, size: int = 1, stride: int = 1, depthwise: bool = False, relu: bool = True) -> None:
        window = f"strides={(stride, stride)}, padding={((size // 2, size // 2),) * 2}"
        weights, bias = self._constants((filters, size, size, 1 if depthwise else self.channels))
        tail = f"bias_add({bias}) | requantize(scale=0.05, zero_point={-128 if relu else 0})"
        self.then(f"conv2d({self.last}, {weights}, {window}) | {tail}")

    def conv_in_time(self, filters: int, size: int, stride: int = 1, dilation: int = 1) -> None:
        """Causal, and unfused on an image of one row, as it comes from TFLite."""
        window = f"strides={(1, stride)}, dilations={(1, dilation)}, padding={((0, 0), ((size - 1) * dilation, 0))}"
        weights, bias = self._constants((filters, 1, size, self.channels))
        self.then(f"conv2d({self.last}, {weights}, {window})")
        self.then(f"bias_add({self.last}, {bias})")
        self.then(f"requantize({self.last}, scale=0.05, zero_point=-128)")

    def _constants(self, shape: tuple[int, int, int, int]) -> tuple[str, str]:
        """The weights and the bias of the next convolution."""
        number, filters, scale = len(self.lines), shape[0], 1 / (60 * math.sqrt(math.prod(shape[1:])))
        scales = ", ".join(f"{scale * (1 + index % 17 / 40):.6g}" for index in range(filters))
        self.lines.append(f"""
            const %w{number}: int8{list(shape)} {{scale=({scales}), axis=0}}
                = random(seed={number}, low=-127, high=127)
            const %b{number}: int32[{filters}] = random(seed={number}, low=-999, high=999)
        """)
        self.channels = filters
        return f"%w{number}", f"%b{number}"

    def inverted_residual(self, filters: int, stride: int, expansion: int) -> None:
        shortcut, is_residual = self.last, stride == 1 and filters == self.channels
        if expansion > 1:
            self.conv(self.channels * expansion)
        self.conv(self.channels, 3, stride, depthwise=True)
        self.conv(filters, relu=False)
        if is_residual:
            self.then(f"add({self.last}, {shortcut}, scale=0.0637)")

    def then(self, expression: str) -> None:
        self.last = f"%t{len(self.lines)}"
        self.lines.append(f"{self.last} = {expression}")

    def text(self) -> str:
        return "\n".join([*self.lines, f"output {self.last}"])


def deep(layers: int) -> str:
    model = TextModel(32, 32, 16)
    for _ in range(layers // 4):
        model.inverted_residual(16, 1, 2)
    return model.text()


def wide(megabytes: int) -> str:
    model = TextModel(4, 4, 1024)
    for _ in range(megabytes):
        model.conv(1024)
    return model.text()


def mobilenet_v2() -> str:
    """The stages of Sandler et al. (2018) at width 1.0 on 224x224, with 1,500 classes to make it 4 MB."""
    model = TextModel(224, 224, 3)
    model.conv(32, 3, 2)
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for filters, repeats, stride in stages:
        for repeat in range(repeats):
            model.inverted_residual(filters, 1 if repeat else stride, 1 if filters == 16 else 6)
    model.conv(1280)
    model.then(f"average_pool({model.last}, size=(7, 7))")
    model.conv(1500, relu=False)
    return model.text()


def temporal(steps: int, blocks: int) -> str:
    """A temporal convolutional network: residual blocks of dilated convolutions."""
    model = TextModel(1, steps, 6)
    model.conv_in_time(16, 3)
    for block in range(blocks):
        shortcut = model.last
        model.conv_in_time(16, 3, dilation=1 << block % 4)
        model.then(f"add({shortcut}, {model.last}, scale=0.0637)")
    model.then(f"mean({model.last}, axes=(1, 2), scale=0.05)")
    return model.text()


def waveform(samples: int) -> str:
    """A classifier of raw sound, after the M5 of Dai et al. (2017)."""
    model = TextModel(1, samples, 1)
    for filters, size, stride in [(8, 80, 4), (8, 3, 1), (16, 3, 1)]:
        model.conv_in_time(filters, size, stride)
        model.then(f"max_pool({model.last}, size=(1, 4), strides=(1, 4))")
    model.conv_in_time(16, 3)
    model.then(f"mean({model.last}, axes=(1, 2), scale=0.05)")
    return model.text()


def chain(operators: int) -> str:
    model = TextModel(1, 1, 16)
    for _ in range(operators):
        model.then(f"add({model.last}, {model.last}, scale=0.05)")
    return model.text()


GENERATED: dict[str, Callable[[], str]] = {
    "100 layers": lambda: deep(100),
    "1,000 layers": lambda: deep(1000),
    "4 MB": lambda: wide(4),
    "40 MB": lambda: wide(40),
    "MobileNetV2, 4 MB": mobilenet_v2,
    "20 residual blocks on 1,000 time steps": lambda: temporal(1000, 20),
    "16,000 samples of sound": lambda: waveform(16_000),
    "160,000 samples of sound": lambda: waveform(160_000),
    "51,000 operators": lambda: chain(51_000),
}


def measure(label: str, model: Path, target: str, output: Path) -> str:
    """A row of the table."""
    command = [sys.executable, "-m", "aotc", "compile", str(model), "--target", target, "--output", str(output)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    outcome = {0: "", InputError.exit_code: ", refused"}.get(os.waitstatus_to_exitcode(status), ", FAILED")
    return f"| {label}{outcome} | {usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 1024:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="files to measure in place of the generated models")
    parser.add_argument("--target", default="cortex-m4")
    arguments = parser.parse_args()
    print("| Model | Seconds | MB |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as work:
        models = {path.name: path for path in arguments.models}
        for label, make in ({} if models else GENERATED).items():
            models[label] = Path(work, f"{len(models)}.aotc")
            models[label].write_text(make())
        for label, path in models.items():
            print(measure(label, path, arguments.target, Path(work, path.stem)), flush=True)


if __name__ == "__main__":
    main()
