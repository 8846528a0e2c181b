from typing import Any

import pytest

from infercheck.errors import InputError
from infercheck.inputs.json_file import read_json
from infercheck.inputs.quantities import Duration, parse_duration, parse_share
from infercheck.inputs.yaml_file import InputFile, Section, read_yaml


class Item(Section):
    name: str
    count: int = 1
    wait: Duration = 0
    on: bool = False


class Document(Section):
    items: list[Item] = []
    api_key: str | None = None
    file: InputFile | None = None
    extra: dict[str, Any] = {}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "f.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_yaml(tmp_path / "f.yaml", Document)

    return read


@pytest.fixture
def error(read, tmp_path):
    def error(text):
        with pytest.raises(InputError) as raised:
            read(text)
        return f"{raised.value.message} {raised.value.hint or ''}".replace(f"{tmp_path}/", "").strip()

    return error


@pytest.mark.parametrize("name", ["1.5", "1.10", "no", "true", "007", "1e3", "2024-05-01", "12:30"])
def test_a_name_stays_as_typed(read, name):
    assert read(f"items: [{{name: {name}}}]").value.items[0].name == name


def test_free_values_get_json_types(read):
    extra = read("extra: {a: 1.10, b: no, c: true, d: '7', e: 1e-3, f: null}").value.extra
    assert extra == {"a": 1.1, "b": "no", "c": True, "d": "7", "e": 0.001, "f": None}


def test_a_file_saved_on_windows(read):
    text = "\ufeff---\r\nformat: 1\r\nitems:\r\n  - name:\tm\t\r\n    on: yes\r\n    wait: 1m30s\r\nextra:\r\n"
    assert read(text).value == Document(items=[Item(name="m", on=True, wait=90)])


def test_all_errors_come_at_once_in_the_order_of_the_file(error):
    text = "items:\n  - nmae: a\n    count: many\n  - name: b\n    name: c\n    wait: ${UNSET_HERE}\nExtra: {}\n"
    assert error(text).splitlines() == [
        "f.yaml has 5 errors:",
        "  f.yaml:2: items[0].nmae: unknown key; did you mean name?",
        "  f.yaml:3: items[0].count: expected a whole number, in digits only",
        "  f.yaml:5: items[1].name: given twice, first on line 4",
        "  f.yaml:6: items[1].wait: the environment variable UNSET_HERE is not set; set it, or write "
        "${UNSET_HERE:-default}",
        "  f.yaml:7: Extra: unknown key; did you mean extra?",
    ]


def test_variables(read, monkeypatch):
    monkeypatch.setenv("N", "3")
    monkeypatch.setenv("NAME", "1.10")
    loaded = read("items: [{name: ${NAME}, count: ${N}, wait: ${W:-2s}}, {name: '$${N} is ${N}'}]")
    assert loaded.value.items == [Item(name="1.10", count=3, wait=2), Item(name="${N} is 3")]
    assert loaded.written["items"][0] == {"name": "${NAME}", "count": "${N}", "wait": "${W:-2s}"}


def test_a_variable_cannot_add_structure(read, monkeypatch):
    monkeypatch.setenv("NAME", "a, count: 9} ${HOME}")
    assert read("items: [{name: ${NAME}}]").value.items == [Item(name="a, count: 9} ${HOME}")]


def test_anchors_and_merges(read):
    items = read("items:\n  - &a {name: a, count: 2}\n  - {<<: *a, name: b}").value.items
    assert items == [Item(name="a", count=2), Item(name="b", count=2)]


def test_paths_start_at_the_files_folder(read, error, tmp_path):
    (tmp_path / "data.txt").touch()
    assert read("file: data.txt").value.file == tmp_path / "data.txt"
    assert error("file: other.txt") == "f.yaml:1: file: there is no file other.txt"


BOMB = "extra:\n  a0: &a0 [x, x]\n" + "".join(f"  a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("- a", "must hold keys and values"),
        ("items:\n\t- name: a", "f.yaml:2: this line is indented with a tab"),
        ("format: 2\nnew_key: 1", "format 2, and this infercheck reads format 1 Upgrade"),
        ("api_key:\xa0a\nitems: []", "f.yaml:1: this line has a non-breaking space"),
        ("format: one", "format must be 1"),
        ("items: []\n---\nitems: []", "f.yaml:2: a second YAML document"),
        ("items: [{name: a, count:8}]", "a colon and a space must follow the key"),
        ("items: [\n\nextra: 1", "from line 1"),
        ("extra: " + "[" * 5000, "limit of 32 levels"),
        ("extra: &a {b: *a}", "alias has no anchor"),
        (BOMB, "limit of 100,000 values"),
        ("#" * (2 << 20), "limit of 1 MiB"),
        ("items: []".encode("utf-32"), "not UTF-8"),
        *(
            (f"items: {text}".encode(), "may mark thousands")
            for text in ("[1,024]", "[1,500, 2,500]", "[{size: 1,500}]")
        ),
        ("items: []\nextra: \x00", "f.yaml:2: not valid YAML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unusable_file_is_refused_with_the_cause(error, text, cause):
    assert cause in error(text)


@pytest.mark.parametrize(
    "text",
    [
        "api_key: [KEY]",
        "apikey: KEY",
        'api_key: "KEY',
        "api_key: KEY: x",
        "api_key: *KEY",
        "api_key: !KEY",
        "{api_key:KEY}",
        "{api_key KEY}",
        "{api_key: , KEY}",
        "api_key KEY",
        "api_key: KEY\napi_key: KEY",
        "items: [{name: a, count: KEY}]",
    ],
)
def test_no_error_quotes_a_key(error, text):
    assert "81f0c2" not in error(text.replace("KEY", "sk-81f0c2d9e4"))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1m30s", 90), ("500 ms", 0.5), ("1 h 5 min", 3900), (30, 30), ("2.5", 2.5), ("2 Minutes", 120), (".5s", 0.5)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "s", "1x", "-1", "-1s", "1,5s", "1m30", "1:30", True, float("nan"), "99d", None])
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_shares():
    assert [parse_share(text) for text in ("80%", "80 %", 0.8, "0.8")] == [0.8] * 4
    with pytest.raises(ValueError, match="80%"):
        parse_share(80)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{\n"a": 1,\n}', r"f.json:\d: not valid JSON"), ("[NaN]", "NaN"), ("[" * 100 + "]" * 100, "64 levels")],
    ids=["syntax", "nan", "depth"],
)
def test_unusable_json(tmp_path, text, cause):
    (tmp_path / "f.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_json(tmp_path / "f.json")
