"""Trains the sound classifier, and writes sounds.tflite beside this file.

    pip install tensorflow
    python train.py

Its features come from aotc's own front end, so training sees exactly what the device will.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from synthesis import CLASSES, EVENT_SECONDS, EVENTS, recording

import aotc
from aotc import builder

FRAMES, CHANNELS = 49, 40  # one second
FRAMES_IN_A_SECOND, SECONDS = 50, 3  # of each recording
GREATEST_FEATURE = 25.9  # that of the front end's byte 127


def features(recordings):
    """From a model that only hands on its input. A window of zeros comes first, as it does after a reset."""
    shape = (1, SECONDS * FRAMES_IN_A_SECOND, CHANNELS)
    identity = builder.model(builder.reshape(builder.input("features", shape, "float32"), shape=shape[1:]))
    (frames,) = aotc.run(identity, np.pad(recordings, [(0, 0), (160, 0)]), features="micro_speech").outputs.values()
    return np.pad(frames.clip(max=GREATEST_FEATURE), [(0, 0), (FRAMES, 0), (0, 0)])


def examples(rng, count):
    """Windows as a stream sees them. One with most of a sound has its class, and one with little is background."""
    starts = rng.uniform(0, rng.choice([0.4, SECONDS - 1], count))  # half while the front end still learns the noise
    events = [(rng.choice(list(EVENTS)), start) for start in starts]
    streams, found = features(np.stack([recording(rng, SECONDS, [event]) for event in events])), []
    for frames, (name, start) in zip(streams, events, strict=True):
        for end in rng.integers(1, SECONDS * FRAMES_IN_A_SECOND, 24):
            now = end / FRAMES_IN_A_SECOND
            share = (min(now, start + EVENT_SECONDS) - max(now - 1, start)) / EVENT_SECONDS
            if not 0.4 < share < 0.7:
                found.append((frames[end : end + FRAMES], CLASSES.index(name if share > 0.5 else "background")))
    return map(np.array, zip(*found, strict=True))


def train(frames, labels):
    """With no padding along time, so that a window that slides on computes only its new rows."""
    window = keras.Input((FRAMES, CHANNELS), name="features")
    x = keras.layers.Conv1D(12, 3, activation="relu", name="onsets")(window)
    x = keras.layers.Conv1D(16, 5, activation="relu", name="shapes")(x)
    x = keras.layers.GlobalAveragePooling1D(name="pool")(x)
    x = keras.layers.Dense(len(CLASSES), name="scores")(x)
    model = keras.Model(window, {"sound": keras.layers.Softmax(name="sound")(x)})
    model.compile(keras.optimizers.Adam(4e-3), "sparse_categorical_crossentropy")
    model.fit(frames, {"sound": labels}, epochs=25, batch_size=128, verbose=0)
    return model


def quantize(model, frames):
    """The ramp gives the input the front end's whole range, and so its scale."""
    ramp = np.linspace(0, GREATEST_FEATURE, FRAMES * CHANNELS, dtype=np.float32).reshape(FRAMES, CHANNELS)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([each[None]] for each in (*frames[:200], ramp))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main():
    keras.utils.set_random_seed(0)
    frames, labels = examples(np.random.default_rng(0), 360)
    Path(__file__).with_name("sounds.tflite").write_bytes(quantize(train(frames, labels), frames))


if __name__ == "__main__":
    main()
