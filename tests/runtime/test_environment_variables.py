"""Bad settings are named, and good ones that cannot be met do no harm."""

import warnings

import numpy as np
import pytest

import coopml as cm
from processes import run_isolated


def first_error():
    with pytest.raises(ValueError, match="COOPML_") as error:
        cm.zeros(1)
    return str(error.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("COOPML_API", "metal"),
        ("COOPML_DEVICE", "no such card"),
        ("COOPML_MAX_TIER", "warp"),
        ("COOPML_MEMORY_LIMIT", "lots"),
        ("COOPML_MEMORY_LIMIT", "-1"),
        ("_COOPML_DEBUG", "staging"),
    ],
)
def test_a_bad_value_is_named_at_first_use(name, value):
    message = run_isolated(first_error, **{name: value})
    assert name in message
    assert value in message


def test_an_unknown_debug_switch_is_named():
    assert "unknown switch 'max_group'" in run_isolated(first_error, debug="staging=1,max_group=3")


def warnings_while_adding():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert (cm.asarray(np.float32([1])) + 1).tolist() == [2]
    return [str(warning.message) for warning in caught]


@pytest.mark.needs("vulkan")
def test_missing_validation_layers_give_a_warning(tmp_path):
    variables = {"COOPML_VALIDATE": 1, "VK_LAYER_PATH": tmp_path, "VK_ADD_LAYER_PATH": None}
    (message,) = run_isolated(warnings_while_adding, **variables)
    assert "validation" in message.lower()
