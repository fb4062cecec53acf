"""Exports the recurrent models in tests/frontend/tflite/loops. It needs TensorFlow, Keras 3 and tf_keras.

python -m tests.support.keras_loops
"""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "frontend/tflite/loops"


def recurrent_models(layers):
    """By name: the input's shape, and the layers."""
    both_ways = layers.Bidirectional
    return {
        "bidirectional": ((1, 7, 3), [both_ways(layers.GRU(4, return_sequences=True)), both_ways(layers.SimpleRNN(5))]),
        "batch_backwards": (
            (2, 7, 3),
            [
                layers.GRU(4, return_sequences=True, reset_after=False),
                layers.SimpleRNN(5, go_backwards=True, return_sequences=True),
            ],
        ),
        "masked": ((1, 7, 3), [layers.Masking(), layers.GRU(4, return_sequences=True)]),
        "stateful": ((1, 7, 3), [layers.GRU(4, stateful=True)]),
        "convolutional": ((1, 4, 6, 2), [layers.ConvLSTM1D(2, 3, padding="same")]),
    }


def export(keras, name, shape, layers):
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    y = x = keras.Input(shape[1:], batch_size=shape[0])
    for layer in layers:
        y = layer(y)
    (FOLDER / f"{name}.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(keras.Model(x, y)).convert())


if __name__ == "__main__":
    import keras
    import tf_keras

    for version, module in (("keras3", keras), ("keras2", tf_keras)):
        for name, (shape, layers) in recurrent_models(module.layers).items():
            export(module, f"{version}_{name}", shape, layers)
    for steps in (10, 1000):
        export(keras, f"keras3_lstm_{steps}", (1, steps, 3), [keras.layers.LSTM(8)])
