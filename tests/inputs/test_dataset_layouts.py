import gzip
import json
import sys

import pytest

from infercheck.errors import InputError
from infercheck.inputs import text_file
from infercheck.inputs.traffic.entry import Turn
from tests.inputs.reading import asking, read_dataset, read_trace

PASSAGE = "The ferry has crossed the bay since 1931."
JOINED = asking(Turn(f"Summarize.\n\n{PASSAGE}"))
TWO_TURNS = asking(Turn("a"), Turn("b"))


@pytest.fixture
def read(tmp_path):
    def read(row, **settings):
        (tmp_path / "p.jsonl").write_text(json.dumps(row))
        return read_dataset(tmp_path / "p.jsonl", **settings)[0]

    return read


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"instruction": "Summarize.", "input": PASSAGE, "output": "It is an old ferry."}, JOINED),
        ({"instruction": "Summarize.", "input": "", "output": "x"}, asking(Turn("Summarize."))),
        ({"instruction": "Summarize.", "input": PASSAGE, "output": "x", "text": "###Instruction"}, JOINED),
        (
            {"instruction": "Summarize.", "context": PASSAGE, "response": "It is an old ferry.", "category": "qa"},
            JOINED,
        ),
        ({"input": "Summarize.", "context": PASSAGE, "answers": ["It is an old ferry."]}, JOINED),
        ({"system_prompt": "Be brief", "question": "a"}, asking(Turn("a"), system="Be brief")),
        ({"question_id": 1, "turns": ["a", "b"], "reference": ["It is an old ferry."]}, TWO_TURNS),
        ({"prompt": ["a", "b"]}, TWO_TURNS),
        ({"turns": [{"content": "a"}, {"content": "b"}]}, TWO_TURNS),
        ({"turns": [{"text": "a", "output_length": 5}, {"texts": ["b"]}]}, asking(Turn("a", 5), Turn("b"))),
        ({"texts": [{"name": "n", "contents": ["a", "b"]}]}, asking(Turn("a\nb"))),
        ({"text_input": "a", "output_length": 5}, asking(Turn("a", 5))),
        ({"conversation": [{"role": "user", "content": [{"type": "text", "text": "a"}]}]}, asking(Turn("a"))),
        ({"messages": None, "prompt": "a"}, asking(Turn("a"))),
    ],
)
def test_public_layouts_are_sent_whole(read, row, expected):
    entry = read(row)
    assert (entry, entry.unsent_columns) == (expected, ())


def test_text_and_media_that_are_not_sent_are_named(read):
    row = {"prompt": "Summarize.", "Document": PASSAGE, "id": "0f8fad5b-d9cb-469f-a165-70867728950e", "image": "a.png"}
    assert read(row).unsent_columns == ("Document", "image")
    assert read({"turns": [{"text": "a", "delay": 500}]}).unsent_columns == ("delay",)
    joined = read(row, column=["prompt", "document"])
    assert joined == JOINED._replace(unsent_columns=("image",))
    with pytest.raises(InputError, match="no field documnet"):
        read(row, column=["prompt", "documnet"])


def test_gzip_is_read_by_the_extension_before_it(tmp_path):
    (tmp_path / "p.CSV.gz").write_bytes(gzip.compress(b"id,prompt\n1,a"))
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"time,prompt_tokens,output_tokens\n0,5,6"))
    assert read_dataset(tmp_path / "p.CSV.gz") == [asking(Turn("a"))]
    assert list(read_trace(tmp_path / "t.csv.gz")) == [(0, 5, 6)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.txt.gz", gzip.compress(b"a\n" * 99)[:-9], "not a complete gzip file"),
        ("p.txt.gz", b"already unpacked", "not a complete gzip file"),
        ("p.txt.gz", gzip.compress(b"\n" * (2 << 20)), "unpacks to more than the limit"),
        ("p.jsonl", b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS pointer"),
    ],
    ids=["cut", "unpacked", "bomb", "lfs"],
)
def test_a_file_that_is_not_what_its_name_says(tmp_path, monkeypatch, name, content, cause):
    monkeypatch.setattr(text_file, "MAX_UNPACKED_MIB", 1)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_dataset(tmp_path / name)


def test_parquet(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path = tmp_path / "p.parquet"
    parquet.write_table(arrow.table({"turns": [["a", "b"], None], "prompt": [None, "c"]}), path)
    assert read_dataset(path) == [TWO_TURNS, asking(Turn("c"))]
    times = arrow.array([1_700_000_000_000_000_001, 1_700_000_001_500_000_001], arrow.timestamp("ns", "UTC"))
    parquet.write_table(arrow.table({"timestamp": times, "prompt_tokens": [5, 6], "output_tokens": [7, 8]}), path)
    assert list(read_trace(path)) == [(0, 5, 7), (1.5, 6, 8)]
    path.write_text("not Parquet")
    with pytest.raises(InputError, match="as Parquet"):
        read_dataset(path)


def test_parquet_without_the_extra_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    (tmp_path / "p.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError) as raised:
        read_dataset(tmp_path / "p.parquet")
    assert "infercheck[parquet]" in raised.value.hint
