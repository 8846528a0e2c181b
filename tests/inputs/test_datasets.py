import json

import pytest

from infercheck.errors import InputError
from infercheck.inputs.traffic.entry import Turn
from tests.inputs.reading import asking, read_dataset


@pytest.fixture
def read(tmp_path):
    def read(name, text, **settings):
        (tmp_path / name).write_bytes(text.encode())
        return read_dataset(tmp_path / name, **settings)

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.txt", "\ufeffOne, two; three\r\n\r\nCafé\r\n"),
        ("p.csv", 'id,Prompt\n1,"One, two; three"\n,\n2,Café'),
        ("p.CSV", 'My prompts;\n\nID;PROMPT\n1;"One, two; three"\n2;Café'),
        ("p.csv", "prompt\nOne, two; three\nCafé"),
        ("p.csv", 'Prompt\n\nid,prompt\n1,"One, two; three"\n2,Café'),
        ("p.csv", 'TEXT;\n;\nText;Words\n"One, two; three";3\nCafé;1\nTotal;4\nAverage;2,0\n;\n'),
        ("p.csv", 'id,prompt,words\n1,"One, two; three",3\n2,Café,1\nGrand total:,,4'),
        ("p.csv", 'prompt;\n"One, two; three";\nCafé;'),
        ("p.tsv", "text\tnote\nOne, two; three\t\nCafé\tx"),
        ("p.jsonl", '{"prompt": "One, two; three"}\n\n{"Text": "Caf\\u00e9"}'),
        ("p.json", '["One, two; three", {"prompt": "Café"}]'),
    ],
)
def test_every_form_gives_the_same_prompts(read, name, text):
    assert read(name, text) == [asking(Turn("One, two; three")), asking(Turn("Café"))]


def test_a_named_column_and_output_lengths(read):
    entries = read("p.csv", 'Body,Output Tokens\n"two\nlines",7\nother,', column="body")
    assert [entry.turns for entry in entries] == [(Turn("two\nlines", 7),), (Turn("other"),)]


def test_a_prompt_is_not_taken_for_a_total(read):
    entries = read("p.csv", "prompt,output_tokens\nSum,5\nTotal recall,6")
    assert [entry.turns for entry in entries] == [(Turn("Sum", 5),), (Turn("Total recall", 6),)]


def test_sharegpt_keeps_the_human_turns_whatever_the_order(read):
    said = [("gpt", "Hello"), ("system", "Be brief"), ("human", "a"), ("gpt", "x" * 40), ("bing", "y"), ("user", "b")]
    conversations = [[{"from": role, "value": text} for role, text in said], [], [{"from": "gpt", "value": "alone"}]]
    entries = read("s.json", json.dumps([{"conversations": each} for each in conversations]))
    assert entries == [asking(Turn("a", 10), Turn("b"), system="Be brief")]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.txt", "\n\n", "holds no prompts"),
        ("p.csv", "id,prompt\n1,a\n2,b, c", "p.csv:3: the row has 3 cells"),
        ("p.csv", 'id,prompt\n1,"a\n2,b', "p.csv:2: not valid CSV"),
        ("p.csv", "id,prompt\n1,a\n2,", "p.csv:3: the prompt is empty"),
        ("p.csv", "prompt,Prompt\na,b", "two columns"),
        ("p.jsonl", '{"prompt": "a"}\n{"title": "b"}', "p.jsonl:2: the row has none of these fields"),
        ("p.jsonl", '{"prompt": "a", "output_tokens": 0}', "p.jsonl:1: the output length"),
        ("p.json", '["a",\n]', "comma"),
        ("p.jsonl", '// mine\n{"prompt": "a"}', "p.jsonl:1: .*cannot hold comments"),
        ("p.jsonl", '```json\n{"prompt": "a"}\n```', "remove the ``` lines"),
        ("p.csv", "```csv\nprompt\na\n```", "remove the ``` lines"),
        ("p.json", '["a", 5]', "p.json: entry 2: expected"),
        ("p.json", '[{"messages": [{"role": "usr", "content": "a"}]}]', "entry 1: .*must be one of human, user"),
        ("b.jsonl", '{"url": "/a", "body": {}}\n{"url": "/b", "body": {}}', "b.jsonl:2: .*same url"),
    ],
)
def test_a_bad_row_is_named(read, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(name, text)
