"""Lines of Python to paste, for messages that send the user back to the converter."""


def lines(*code: str) -> str:
    return "".join(f"\n    {line}" for line in code)


QUANTIZE = lines(
    "converter = tf.lite.TFLiteConverter.from_keras_model(model)",
    "converter.optimizations = [tf.lite.Optimize.DEFAULT]",
    'converter.representative_dataset = lambda: ([x[None].astype("float32")] for x in typical_inputs[:200])',
    "converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]",
    "converter.inference_input_type = converter.inference_output_type = tf.int8",
    'pathlib.Path("model.tflite").write_bytes(converter.convert())',
)
UNROLL = lines("keras.layers.LSTM(units, unroll=True)  # likewise GRU and SimpleRNN")
EXPORT = lines('torch.export.save(torch.export.export(model.eval(), (example_input,)), "model.pt2")')
PYTORCH_CHECKPOINT = (
    "This is a PyTorch checkpoint, TorchScript or another Python pickle, which aotc never opens. "
    f"Load it in PyTorch, and export the model:{EXPORT}"
)
UNPACK = "This is an archive. Unpack it, and give the model inside."
