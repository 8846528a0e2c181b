import json

import pytest

from infercheck.errors import InputError
from infercheck.inputs.traffic.reader import Traffic
from tests.inputs.reading import read_trace

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens"
EXPECTED = [(0, 1200, 10), (1.5, 30, 8)]


@pytest.fixture
def read(tmp_path):
    def read(text, unit_s=None):
        (tmp_path / "t").write_bytes(text.encode())
        return read_trace(tmp_path / "t", unit_s)

    return read


@pytest.mark.parametrize(
    "text",
    [
        f"{AZURE}\r\n2031-03-16 23:59:59.2500000,1200,10\r\n2031-03-17 00:00:00.7500000,30,8\r\n",
        f"{AZURE}\n2031-03-16T09:00:00+01:00,1200,10\n2031-03-16T08:00:01.5Z,30,8",
        f'\ufeffMarch\n\n{AZURE.lower()}\n3/16/2031 11:59:59 AM,"1,200",10\n,,\n3/16/2031 12:00:00.5 PM,30.0,8',
        f"sep=;\n{AZURE.replace(',', ';')}\n01.03.2031 10:00:00;1.200;10\n01.03.2031 10:00:01,5;30;8",
        f"{AZURE.replace(',', chr(9))}\n16 Mar 2031 10:00\t1 200\t10\n16 Mar 2031 10:00:01.5\t30\t8",
        "Timestamp,Session ID,Model,Request tokens,Response tokens,Total tokens\n5,,a,1.2E+03,10,1210\n6.5,,b,30,8,38",
        '{"timestamp": 500, "input_length": 1200, "output_length": 10, "hash_ids": [0, 1, 2]}\n\n'
        '{"timestamp": 2000, "input_length": 30, "output_length": 8, "hash_ids": [3]}',
        '[{"time": 0, "input_tokens": 1200, "output_tokens": 10},\n'
        '{"time": 1.5, "input_tokens": 30, "output_tokens": 8}]',
    ],
    ids=["azure", "zones", "spreadsheet", "german", "tabs", "burstgpt", "mooncake", "array"],
)
def test_every_spelling_gives_the_same_rows(read, text):
    assert read(text) == EXPECTED


def test_the_time_unit_can_be_given(read):
    assert read("time,input_length,output_length\n0,1200,10\n1.5,30,8", unit_s=1) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{AZURE}\n1,5,5\n\n2,many,5", "t:4: a value is not a whole number"),
        (f"{AZURE}\n1,5,5\n2,5", "t:3: the row has no GeneratedTokens"),
        (f"{AZURE}\n1,1,200,5", "t:2: the row has 4 cells"),
        (f"{AZURE}\n1,-5,5", "t:2: '-5' is not"),
        (f"{AZURE}\n1,99999999999,5", "t:2: .* over the limit"),
        (f"{AZURE}\n01/02/2031 10:00,5,5", "t:2: '01/02/2031' may be day-first or month-first"),
        (AZURE, "has no rows"),
        ("a,b\n1,2", "looks like a table"),
        ('{"timestamp": 0, "input_length": 5, "output_length": 5}\n{"timestamp": ', "t:2: not valid JSON"),
        ('{"timestamp": 0, "input_length": 5, "output_length": 5, "hash_ids": "0"}', "t:1: hash_ids"),
        ('{"timestamp": null, "input_length": 5, "output_length": 5}', "no known field that says when"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_row_is_named_by_line(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_rows_come_before_the_file_has_been_read(tmp_path):
    (tmp_path / "t").write_text(f"{AZURE}\n" + "1,5,5\n" * 500 + "broken")
    assert next(iter(Traffic(tmp_path / "t"))).prompt_tokens == 5


@pytest.mark.parametrize(
    ("fields", "unit_s", "block_tokens"),
    [
        ({"hash_ids": [0, 1]}, 0.001, 512),
        ({"hash_ids": list(range(10))}, 0.001, 64),
        ({"hash_ids": list(range(38)), "chat_id": 0, "parent_chat_id": -1}, 1, 16),
    ],
    ids=["mooncake", "smaller-blocks", "bailian"],
)
def test_the_unit_and_block_size_come_from_the_rows(tmp_path, fields, unit_s, block_tokens):
    (tmp_path / "t").write_text(json.dumps({"timestamp": 0, "input_length": 600, "output_length": 8} | fields))
    traffic = Traffic(tmp_path / "t")
    assert (traffic.unit_s, traffic.block_tokens) == (unit_s, block_tokens)


@pytest.mark.parametrize("per_second", [10**3, 10**6, 10**9])
def test_unix_time_in_any_unit(read, per_second):
    first = 1_750_000_000 * per_second
    assert read(f"time,prompt_tokens,output_tokens\n{first},1200,10\n{first + per_second * 3 // 2},30,8") == EXPECTED


@pytest.mark.parametrize("header", [AZURE, "time,prompt_tokens,output_tokens"])
def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(read, header):
    text = f"{header}\n45246.75,1200,10\n45246.7500173611,30,8"
    with pytest.raises(InputError, match=r"t:2: .*spreadsheet"):
        read(text)
    assert read(text, unit_s=86400)[1][0] == pytest.approx(1.5, abs=1e-4)


def test_seconds_since_midnight_are_not_taken_for_days(read):
    assert read("Timestamp,Request tokens,Response tokens\n45246,1200,10\n45247.5,30,8") == EXPECTED
