"""Trains the digit classifier, and writes digits.tflite and samples.npz beside this file.

    pip install tensorflow scikit-learn
    python train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak (1998),
from the UCI Machine Learning Repository, under CC BY 4.0: 1,797 images of 8 by 8 pixels, each from 0 to 16.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

HERE = Path(__file__).parent
SAMPLES = 10


def train(images, labels):
    image = keras.Input((8, 8, 1), name="image")
    x = keras.layers.Conv2D(16, 3, padding="same", activation="relu", name="edges")(image)
    x = keras.layers.DepthwiseConv2D(3, padding="same", activation="relu", name="strokes")(x)
    x = keras.layers.Conv2D(16, 1, activation="relu", name="mix")(x)
    x = keras.layers.MaxPooling2D(name="pool")(x)
    x = keras.layers.Dropout(0.25)(keras.layers.Flatten(name="flatten")(x))
    x = keras.layers.Dense(10, name="scores")(x)
    model = keras.Model(image, {"digit": keras.layers.Softmax(name="digit")(x)})
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    model.fit(images, {"digit": labels}, epochs=40, batch_size=32, verbose=0)
    return model


def quantize(model, images):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in images[:200])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def main():
    keras.utils.set_random_seed(0)
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, stratify=digits.target, random_state=0
    )
    contents = quantize(train(train_images, train_labels), train_images)
    (HERE / "digits.tflite").write_bytes(contents)

    interpreter = tf.lite.Interpreter(model_content=contents)
    scale, zero_point = interpreter.get_input_details()[0]["quantization"]
    stored = np.round(test_images[:, None] / scale + zero_point).astype(np.int8)
    run = interpreter.get_signature_runner()
    right = sum(run(image=image)["digit"].argmax() == label for image, label in zip(stored, test_labels, strict=True))
    print(f"The int8 model gets {right} of {len(stored)} held-out images right.")
    np.savez(HERE / "samples.npz", image=stored[:SAMPLES], labels=test_labels[:SAMPLES].astype(np.uint8))


if __name__ == "__main__":
    main()
