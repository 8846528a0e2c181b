"""What a small, obedient model would say or call. It knows only what stands in its prompt."""

import itertools
import json
import operator
import random
import re
from contextlib import suppress

from tests.real.front_ends.values import names_in, value_for

_CAPITALS = {
    **{"france": "Paris", "japan": "Tokyo", "italy": "Rome", "germany": "Berlin", "spain": "Madrid"},
    **{"norway": "Oslo", "peru": "Lima", "egypt": "Cairo", "england": "London", "canada": "Ottawa"},
}
_OPERATORS = {"+": operator.add, "plus": operator.add, "-": operator.sub, "minus": operator.sub}
_WORDS = (
    "the morning came slowly over grey water while an old keeper climbed his stairs to trim one lamp and far below "
    "some boat turned toward harbor with its nets full of silver fish that nobody in our village could remember seeing "
    "before last spring when she wrote down every change of wind inside a small green book kept beside warm bread"
)
_MARKUP = re.compile(r"<[^<>\s]{1,30}>|\[/?[A-Z_]{3,}\]")
_QUESTION_LENGTH = 2000
_SHORT_WORDS, _LONG_WORDS = 40, 600


def prose(draw):
    """Endless words that neither loop nor look like noise."""
    words = _WORDS.split()
    while True:
        yield draw.choice(words)


class Conversation:
    """A prompt as turns. `markers` has a pattern for what begins each role's turn; plain text is one user turn."""

    def __init__(self, prompt, markers):
        pattern = "|".join(f"(?P<{role}>{marker})" for role, marker in markers.items())
        starts = list(re.finditer(pattern, prompt, re.S))
        ends = [each.start() for each in starts[1:]] + [len(prompt)]
        self.prompt, self.is_chat = prompt, bool(starts)
        self.turns = [(each.lastgroup, prompt[each.end() : end]) for each, end in zip(starts, ends, strict=False)]
        asked_at = max((at for at, (role, _) in enumerate(self.turns) if role == "user"), default=None)
        if asked_at is None:
            self.question, self.since = prompt[-_QUESTION_LENGTH:], []
        else:
            text = self.turns[asked_at][1]
            self.question = re.sub(rf"(?:\s*(?:{_MARKUP.pattern}))+\s*$", "", text[-_QUESTION_LENGTH:]).strip()
            self.question = self.question.removeprefix("<|message|>")
            self.since = self.turns[asked_at + 1 :]
        self.results = [_MARKUP.sub(" ", text).strip() for role, text in self.since if role == "tool"]

    def offered(self, tools):
        """The tools that reached the prompt, by the names that they have there, which may carry a namespace."""
        declarations = self.prompt[: len(self.prompt) - sum(len(text) for _, text in self.since)]
        declarations = "".join(declarations.rsplit(self.question, 1)) if self.question else declarations
        names = ((re.search(rf"(?:[\w-]+(?:__|\.))?{re.escape(name)}\b", declarations), tools[name]) for name in tools)
        return {found[0]: schema for found, schema in names if found}

    def wanted_calls(self, tools):
        """Calls of the next tool that the question asks for: one, or one for each place if it lists several."""
        called = " ".join(text for role, text in self.since if role == "assistant")
        name = next((name for name in self._asked_for(tools) if name not in called), None)
        if name is None:
            return []
        told = " ".join([*reversed(self.results), self.question])
        if (start := self.question.find("{")) >= 0:
            with suppress(ValueError):
                return [(name, json.JSONDecoder().raw_decode(self.question[start:])[0])]
        first = value_for(tools[name], told)
        places = [place for place in names_in(self.question) if place not in name]
        if len(places) > 1 and list(first.values()) == places[:1] and " and " in self.question:
            return [(name, value_for(tools[name], f"in {place}")) for place in places]
        return [(name, first)]

    def _asked_for(self, tools):
        def place(name):
            found = re.search(rf"(?<![\w-]){re.escape(name)}\b", self.question)
            return found and found.start() + 1

        named = {name: at for name in tools if (at := place(name) or place(re.split(r"__|\.", name)[-1]))}
        if named or self.known_answer() or re.search(r"(?i)\b(not|never|without|no)\b.{0,20}\btool", self.question):
            return sorted(named, key=named.get)
        words = set(re.findall(r"[a-z]{4,}", self.question.lower()))
        return [name for name in tools if words & set(re.findall(r"[a-z]{4,}", name.lower()))][:1]

    def known_answer(self):
        """The answer to an instruction or an easy question. None if it takes a tool or imagination."""
        asked = self.question
        if found := re.search(r"(?is)\b(?:repeat|copy|echo|say)\b[^:\n.]{0,50}:\s*(.+)", asked):
            return found[1].strip()
        if found := re.findall(r"(?i)capital of (\w+)", asked):
            country = found[-1]
            return f"The capital of {country} is {_CAPITALS.get(country.lower(), 'not known to me')}."
        if recalled := self._recalled():
            return recalled
        if found := re.search(r"(?i)\b(?:reply|answer|respond|say)\b[\w ]{0,24}? word:? [\"'`]?([\w-]+)", asked):
            return found[1]
        if found := re.search(r"(?i)count from (\d+) to (\d+)", asked):
            return ", ".join(map(str, range(int(found[1]), min(int(found[2]), 2000) + 1)))
        if found := re.search(r"(?i)what is (\d{1,9}) ?(\+|plus|\*|times|-|minus) ?(\d{1,9})", asked):
            return str(_OPERATORS.get(found[2], operator.mul)(int(found[1]), int(found[3])))
        if re.search(r"(?i)colou?r of the sky", asked):
            return "The sky is blue."
        if found := re.search(r"(?i)\bsay [\"']?(\w+)\W*$|^(hello|hi)\W*$", asked):
            return f"{(found[1] or found[2]).capitalize()}."
        return None

    def _recalled(self):
        pattern = r"(?i)\b(?:what(?: is| was| are|'s)|tell me|list|give) (?:the|my|all the|every) ([\w ]+?)s?[?.]"
        for subject in reversed(re.findall(pattern, self.question)):
            if told := re.findall(rf"(?i){re.escape(subject)}(?: is|:)+ [\"']?([\w-]+)", self.prompt):
                return f"The {subject} is {' and '.join(dict.fromkeys(told))}."
            if "word" in subject:
                return "I was not told that."
        return None

    def answer(self, seed):
        """`seed` is None for greedy decoding, which answers a question alike whatever else the prompt holds."""
        if known := self.known_answer():
            return known
        if self.results:
            return "The tools said: " + "; ".join(" ".join(re.findall(r"[\w.-]+", each))[:300] for each in self.results)
        is_long = not self.is_chat or re.search(r"(?i)\b(long|length|story|essay|detail)", self.question)
        draw = random.Random(f"{seed} {self.question}")
        return " ".join(itertools.islice(prose(draw), _LONG_WORDS if is_long else _SHORT_WORDS)).capitalize() + "."
