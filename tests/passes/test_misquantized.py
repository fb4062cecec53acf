import pytest

from aotc.passes.misquantized import describe_misquantized_layers
from tests.support.tflite_models import TfliteModel


@pytest.mark.parametrize(
    ("scale", "zero_point", "steps"), [(0.1, 0, None), (0.1001, 0, None), (0.1, 9, 9), (0.2, 0, 64)]
)
def test_a_copy_to_another_scale_is_noted(scale, zero_point, steps):
    model = TfliteModel()
    inputs = [model.input((2, 3), scale=0.1), model.constant([1])]
    model.op("REVERSE_V2", inputs, model.tensor("int8", scale, zero_point, name="m/backward/ReverseV2"))
    notes = describe_misquantized_layers(model.graph())
    assert ["'backward'" in note and f" {steps} steps" in note for note in notes] == [True] * bool(steps)
