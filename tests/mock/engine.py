"""The engine behind every route: admission, the context limit, pacing and counters."""

import itertools
import json
import threading
import time
from dataclasses import dataclass, field

from tests.mock import language
from tests.mock.messages import Refusal

TEMPLATE_TOKENS = 3
CACHE_BLOCK_TOKENS = 16


@dataclass
class Ask:
    """A generation request, in no protocol's terms."""

    turns: list  # Texts; the model answers the last.
    cap: int | None = None
    chat: bool = False
    at_least: float = 0
    stops: list = field(default_factory=list)
    choices: int = 1
    schema: dict | None = None
    tools: dict = field(default_factory=dict)  # Name to parameter schema.
    tool_text: str = ""  # The tools as the chat template renders them.
    tool_choice: str = "auto"  # Or none, required, or a tool's name.

    def offer(self, functions, schema_key="parameters"):
        self.tools = {function["name"]: function.get(schema_key, {"properties": {}}) for function in functions}
        self.tool_text = json.dumps(functions, separators=(",", ":")) if functions else ""
        return self

    def words(self):
        return ["<template>"] * (TEMPLATE_TOKENS * self.chat) + " ".join([self.tool_text, *self.turns]).split()


@dataclass
class Engine:
    """The options of a server. Tests may change them while it runs."""

    flavour: object
    model: str = "m"
    models: dict | None = None  # Name to kind: chat, embedding, reranker, pooling (both) or tensor.
    context: int = 256
    api_key: str | None = None
    forbidden_key: str | None = None  # A valid key that lacks permission: 403.
    ttft: float = 0
    itl: float = 0
    slots: int | None = None
    queue: int | None = None
    ready: bool = True
    natural_length: int = 40
    ignores_prompt: bool = False
    unsteady: bool = False  # Its rambling differs between runs from the fifth word on.
    tokens_per_chunk: int = 1
    refuses_optional: bool = False
    reasoning: bool = False
    reasoning_tokens: int = 4
    decisions: bool = True
    incremental: bool = False
    metadata: bool = True
    reranker: bool = False
    loaded: list | None = None

    def __post_init__(self):
        self.models = self.models or self.flavour.models(self)
        self.loaded = list(self.models)[:2] if self.loaded is None else list(self.loaded)
        self.running, self.waiting = [], []
        self.prompt_tokens = self.output_tokens = self.cached_tokens = self.successes = self.peak_running = 0
        self._changed = threading.Condition()
        self._cache = set()
        self.stored = {}  # The turns of each response, by its id.
        self.runs = itertools.count()

    def authorise(self, headers):
        keys = (headers.get("authorization"), f"Bearer {headers.get('x-api-key')}")
        if self.api_key is None or f"Bearer {self.api_key}" in keys:
            return
        if self.forbidden_key and f"Bearer {self.forbidden_key}" in keys:
            raise Refusal(403, "Forbidden", "auth")
        raise Refusal(401, "Invalid API Key", "auth")

    def find(self, name, *kinds):
        """The listed name of a model (the first one for None), refused unless it is of one of the kinds."""
        listed = next(iter(self.models)) if name is None or name == self.flavour.alias else name
        listed = listed if listed in self.models else f"{listed}:latest"
        if listed not in self.models:
            raise Refusal(404, self.flavour.unknown_model.format(name=name), "model")
        if kinds and self.models[listed] not in kinds:
            raise Refusal(400, f"Model {listed} does not support this API", "mismatch", wanted=kinds[0])
        if kinds and listed not in self.loaded:
            self.loaded.append(listed)
        return listed

    def check_ready(self):
        if not self.ready:
            raise Refusal(503, "The model is not ready.", "unready")

    def encode(self, call, texts):
        """One pass over inputs, with nothing generated. Returns their token count."""
        counts = [len(text.split()) for text in texts]
        self._check_fits(max(counts, default=0), self.context)
        self._admit(call, sum(counts))
        call.wait(self.ttft)
        self.release(call, succeeded=True)
        return sum(counts)

    def generate(self, call, ask):
        words = ask.words()
        if not any(turn.strip() for turn in ask.turns):
            raise Refusal(400, "The prompt cannot be empty")
        self._check_fits(len(words), self.context - 1)
        generation = Generation(call, ask, len(words))
        self._admit(call, len(words))
        generation.cached_tokens = self._remember(words)
        return generation

    def count_output(self, call, tokens):
        with self._changed:
            call.output_tokens += tokens
            self.output_tokens += tokens

    def release(self, call, succeeded=False):
        with self._changed:
            self.successes += succeeded
            for calls in (self.running, self.waiting):
                if call in calls:
                    calls.remove(call)
                    self._changed.notify_all()

    def _check_fits(self, count, most):
        if count > most:
            message = self.flavour.too_long.format(limit=self.context, most=most, count=count)
            raise Refusal(400, message, "context", n_prompt_tokens=count, n_ctx=self.context)

    def _admit(self, call, prompt_tokens):
        self.check_ready()
        with self._changed:
            held = len(self.running) + len(self.waiting)
            if None not in (self.slots, self.queue) and held >= self.slots + self.queue:
                raise Refusal(*self.flavour.overloaded, "overload")
            self.waiting.append(call)
            while self.slots is not None and (len(self.running) >= self.slots or self.waiting[0] is not call):
                self._changed.wait(0.05)
                call.wait(0)
            self.waiting.remove(call)
            self.running.append(call)
            self._changed.notify_all()
            self.peak_running = max(self.peak_running, len(self.running))
            call.prompt_tokens += prompt_tokens
            self.prompt_tokens += prompt_tokens

    def _remember(self, words):
        """Cache the prompt's whole blocks, never its last token, and count the tokens that were there already."""
        key = cached = 0
        with self._changed:
            for end in range(CACHE_BLOCK_TOKENS, len(words), CACHE_BLOCK_TOKENS):
                key = hash((key, *words[end - CACHE_BLOCK_TOKENS : end]))
                cached += CACHE_BLOCK_TOKENS * (key in self._cache)
                self._cache.add(key)
            self.cached_tokens += cached
        return cached


class Generation:
    """An answer, planned in full at once. Iterating yields (kind, text) for each token, at the engine's pace.

    Kinds are reasoning, text and tool (a piece of the arguments). A token swallowed by a stop string has no text.
    `finish` is length, end, stop or tool.
    """

    def __init__(self, call, ask, prompt_tokens):
        self.call, self.ask, self.prompt_tokens = call, ask, prompt_tokens
        self.cached_tokens, self.stop = 0, None
        engine = call.engine
        self.tool = self._pick_tool(engine)
        room = min(ask.cap or engine.context, engine.context - prompt_tokens)
        thoughts = language.ramble("thinking", engine.reasoning_tokens) if engine.reasoning and ask.chat else []
        thoughts = thoughts[:room]
        pieces = self._compose(engine, min(ask.at_least, room) - len(thoughts))
        room -= len(thoughts)
        self.finish = "length" if len(pieces) >= room else "tool" if self.tool else "end"
        pieces = pieces[:room] if self.tool else self._apply_stops(pieces[:room])
        self.tool = self.tool if pieces else None
        self.steps = [("reasoning", piece) for piece in thoughts]
        self.steps += [("tool" if self.tool else "text", piece) for piece in pieces]
        self.steps = _in_chunks(self.steps, engine.tokens_per_chunk)
        self.output_tokens = len(self.steps)

    def _pick_tool(self, engine):
        tools, choice = self.ask.tools, self.ask.tool_choice
        if choice == "none" or (choice == "auto" and engine.ignores_prompt):
            return None
        if choice == "auto":
            return next((name for name in tools if language.mentions(self.ask.turns[-1], name)), None)
        name = next(iter(tools), None) if choice == "required" else choice
        if name not in tools:
            raise Refusal(400, "tool_choice does not match any of the tools given")
        return name

    def _compose(self, engine, at_least):
        schema = self.ask.tools[self.tool] if self.tool else self.ask.schema
        if schema is not None:
            return language.tokens(language.json_text(schema))
        prompt = "" if engine.ignores_prompt else self.ask.turns[-1]
        pieces = language.tokens(language.obey(prompt) or "")
        length = max(len(pieces) or engine.natural_length, at_least)
        pieces += language.ramble(prompt, length - len(pieces))
        if engine.unsteady and not language.obey(prompt):
            pieces[4:] = language.ramble(str(next(engine.runs)), len(pieces[4:]))
        # With nothing to say, the one token is the end of the text.
        return [piece.lstrip() for piece in pieces[:1] or [""]] + pieces[1:]

    def _apply_stops(self, pieces):
        text = "".join(pieces)
        found = [(text.index(stop), stop) for stop in self.ask.stops if stop in text]
        if not found:
            return pieces
        start, self.stop = min(found)
        self.finish = "stop"
        kept, offset = [], 0
        for piece in pieces:
            if offset < start + len(self.stop):
                kept.append(piece[: max(start - offset, 0)])
            offset += len(piece)
        return kept

    def __iter__(self):
        engine = self.call.engine
        first_due = time.monotonic() + engine.ttft
        for index, step in enumerate(self.steps):
            self.call.wait(max(first_due + index * engine.itl - time.monotonic(), 0))
            engine.count_output(self.call, self.ask.choices)
            if index == len(self.steps) - 1:
                # Before the last token goes out, so that a client's next request finds the slot free.
                engine.release(self.call, succeeded=True)
            yield step

    def run(self):
        for _ in self:
            pass
        return self

    def text(self, kind="text"):
        return "".join(piece for step_kind, piece in self.steps if step_kind == kind)

    def reason(self, **names):
        return names[self.finish]


def _in_chunks(steps, size):
    """Moves the text of every `size` tokens to the last of them."""
    chunked = []
    for kind, group in itertools.groupby(steps, key=lambda step: step[0]):
        pieces = [piece for _, piece in group]
        for start in range(0, len(pieces), size):
            held = pieces[start : start + size]
            chunked += [(kind, "")] * (len(held) - 1) + [(kind, "".join(held))]
    return chunked
