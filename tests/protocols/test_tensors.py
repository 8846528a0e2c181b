import math

import pytest

from infercheck.errors import InputError
from infercheck.protocols.core.request_spec import Model, RequestSpec, TensorSpec
from infercheck.protocols.kserve.tensor_requests import v1_body, v2_body
from infercheck.protocols.kserve.tensors import DATATYPES, RAW_ONLY, from_contents, pack, to_contents, unpack

ROW = [5.5, 3.5, 1.5, 0.25]
V2_SAMPLE = {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP64", "data": ROW}]}
DESCRIBED = (TensorSpec("x", "FP64", (-1, 4)),)


def made_up(*specs, spec=None):
    model = Model("m", inputs=tuple(TensorSpec(*spec) for spec in specs))
    fields, certain = v2_body(model, spec or RequestSpec("Hello"))
    return {tensor["name"]: tensor for tensor in fields["inputs"]}, certain


@pytest.mark.parametrize(
    ("datatype", "values", "raw"),
    [
        ("BOOL", [True, False], "0100"),
        ("INT16", [-2], "feff"),
        ("UINT64", [1], "0100000000000000"),
        ("FP16", [1.0], "003c"),
        ("BF16", [1.0, -2.0], "803f00c0"),
        ("FP32", [1.0], "0000803f"),
        ("BYTES", ["é", ""], "02000000c3a900000000"),
    ],
)
def test_raw_layout(datatype, values, raw):
    assert pack(datatype, values).hex() == raw
    assert unpack(datatype, bytes.fromhex(raw)) == values


@pytest.mark.parametrize(("datatype", "data"), [("FP32", ["a"]), ("BOOL", ["a"]), ("UINT8", [256]), ([], [1])])
def test_values_of_another_type_are_not_packed(datatype, data):
    assert pack(datatype, data) is None


@pytest.mark.parametrize("datatype", DATATYPES)
def test_made_up_values_survive_every_encoding_and_follow_the_prompt(datatype):
    first, again, other = (
        made_up(("x", datatype, (-1, 16)), spec=RequestSpec(p, rows=3))[0]["x"] for p in ("a", "a", "b")
    )
    assert first["shape"] == [3, 16]
    assert len(first["data"]) == 48
    assert len(set(first["data"])) > 1
    assert first == again != other
    assert unpack(datatype, pack(datatype, first["data"])) == first["data"]
    if datatype not in RAW_ONLY:
        assert from_contents(to_contents(datatype, first["data"])) == first["data"]


def test_a_transformer_gets_usable_ids_and_a_full_mask():
    names = ("input_ids", "attention_mask", "token_type_ids")
    tensors, certain = made_up(*((name, "INT64", (-1, -1)) for name in names))
    assert certain
    assert {tuple(tensor["shape"]) for tensor in tensors.values()} == {(1, 8)}
    assert all(0 < token < 100 for token in tensors["input_ids"]["data"])
    assert set(tensors["attention_mask"]["data"]) == {1}
    assert set(tensors["token_type_ids"]["data"]) == {0}


def test_a_language_model_gets_only_its_prompt_and_cap():
    specs = [("text_input", "BYTES", (1,)), ("max_tokens", "INT32", (1,)), ("top_p", "FP32", (1,))]
    tensors, _ = made_up(*specs, spec=RequestSpec("Hi", max_tokens=5))
    assert {name: tensor["data"] for name, tensor in tensors.items()} == {"text_input": ["Hi"], "max_tokens": [5]}


@pytest.mark.parametrize(
    "specs",
    [
        [],
        [("jpeg", "BYTES", (-1,))],
        [("x", "FP32", (-1, -1))],
        [("x", "COMPLEX", (1,))],
        [("x", "FP32", (1, 10**12))],
    ],
)
def test_a_guess_is_well_formed_and_known_to_be_one(specs):
    tensors, certain = made_up(*specs)
    assert not certain
    assert [math.prod(each["shape"]) for each in tensors.values()] == [len(each["data"]) for each in tensors.values()]


def test_too_many_rows_are_refused():
    with pytest.raises(InputError, match="4,000,000 values"):
        made_up(("x", "FP32", (-1, 4)), spec=RequestSpec("", rows=10**9))


@pytest.mark.parametrize(
    "sample",
    [
        ROW,
        [ROW],
        {"instances": [ROW]},
        V2_SAMPLE,
        {
            "model_name": "a",
            "inputs": [{"name": "x", "shape": ["1", "4"], "datatype": "FP64", "contents": {"fp64_contents": ROW}}],
        },
    ],
)
def test_any_form_of_sample_serves_both_protocols(sample):
    model = Model("m", inputs=DESCRIBED, sample=sample)
    assert v2_body(model, RequestSpec("")) == (V2_SAMPLE, True)
    assert v1_body(model, RequestSpec("")) == ({"instances": [ROW]}, True)


def test_rows_without_metadata_are_sent_under_a_guessed_name():
    fields, certain = v2_body(Model("m", sample=[ROW]), RequestSpec(""))
    assert fields == {"inputs": [{"name": "input-0", "shape": [1, 4], "datatype": "FP32", "data": ROW}]}
    assert not certain


def test_named_rows_become_one_tensor_each():
    specs = (TensorSpec("age", "INT32", (-1, 1)), TensorSpec("city", "BYTES", (-1,)))
    model = Model("m", inputs=specs, sample=[{"age": 3, "city": "Oslo"}, {"age": 4, "city": "Lima"}])
    assert v2_body(model, RequestSpec("")).fields["inputs"] == [
        {"name": "age", "shape": [2, 1], "datatype": "INT32", "data": [3, 4]},
        {"name": "city", "shape": [2], "datatype": "BYTES", "data": ["Oslo", "Lima"]},
    ]
