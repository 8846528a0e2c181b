"""Builds the calls of one part of the mix, in the form that its protocol's task needs."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from infercheck.answers.markers import without_reasoning
from infercheck.inputs.expected import ExpectedAnswer
from infercheck.inputs.traffic.entry import CHARACTERS_PER_TOKEN, Entry
from infercheck.load.scenario.model import Scenario
from infercheck.load.scenario.stage import Trace
from infercheck.load.scenario.workload import DEFAULT_TOKENS
from infercheck.load.workload.agent import agent_options, tool_results
from infercheck.load.workload.calibration import History
from infercheck.load.workload.call import Call, may_end_early
from infercheck.load.workload.draws import CANCEL, draws, evenly
from infercheck.load.workload.images import ImageSource
from infercheck.load.workload.prepared import PreparedPart
from infercheck.load.workload.prompts import FilePrompts, Prompt, RequestPosition, SyntheticPrompts
from infercheck.load.workload.recordings import RecordingSource
from infercheck.load.workload.text import passage
from infercheck.protocols.core.conversation import Message
from infercheck.protocols.core.exchange import Origin, Request
from infercheck.protocols.core.fields import get_field, merged
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Reply
from infercheck.protocols.core.request_spec import Option, Question, RequestSpec
from infercheck.protocols.own_requests import own_body, with_limit

_QUERY_WORDS = 12
# Stands in for a reply that spent all its tokens on reasoning, because some servers refuse an empty message.
_NO_ANSWER = "(no answer)"


class PartCalls:
    def __init__(self, scenario: Scenario, index: int, prepared: PreparedPart, run_id: str) -> None:
        part = scenario.parts[index]
        self._index, self._seed, self._settings, self._prepared = index, scenario.seed, part.workload, prepared
        self._identity = f"{run_id} {index}"
        self._protocol = prepared.wire_protocol
        self._options = dict.fromkeys(prepared.options, True)
        self._turn_options = self._options | agent_options(part.workload)
        generates = self._protocol.task is Task.GENERATE
        self._synthetic = SyntheticPrompts(part.workload, prepared, scenario.seed, self._identity, generates)
        self._file = (
            FilePrompts(part.workload, scenario.seed, self._identity, self._protocol) if part.workload.file else None
        )
        self._target = part.target
        self._is_private = not scenario.save_replies
        images = part.workload.images
        self._images = ImageSource(images, self._identity) if images and self._protocol.takes_images else None

    def call(self, place: RequestPosition) -> Call:
        settings, task = self._settings, self._protocol.task
        if task is Task.TRANSCRIBE:
            return self._transcription(place)
        if self._file and (entry := self._file.entry(place)).body is not None:
            chosen = settings.output_tokens and not entry.is_batch
            output = settings.output_length.at(draws(self._seed, *place).output) if chosen else None
            return self._finished(place, entry, output)
        if task is Task.INFER:
            return self._call(place, self._tensors, items=_rows_in(self._tensors, settings.batch_size))
        if task is Task.GENERATE:
            return self._turn(place, self._prompt(place), ())
        size = {Task.EMBED: settings.batch_size, Task.RANK: settings.documents}.get(task, 1)
        places = (RequestPosition(place.stage, place.number * size + item) for item in range(size))
        return self._whole(place, [self._prompt(each) for each in places])

    def replayed(self, place: RequestPosition, row: Entry, trace: Trace) -> Call:
        task = self._protocol.task
        if task in (Task.INFER, Task.TRANSCRIBE):
            return self.call(place)
        if row.body is not None:
            return self._from_file(self._finished(place, row), trace.file, row)
        if row.turns:
            output = row.output_tokens or row.turns[0].output_tokens or self._settings.output_length.at(0.5)
            prompt = Prompt(row.turns[0].prompt, output, system=row.system, expected=row.expected)
        else:
            prompt = self._synthetic.replayed(place, row, trace.tokens_per_block)
        call = self._turn(place, prompt, ()) if task is Task.GENERATE else self._whole(place, [prompt])
        return self._from_file(call, trace.file, row)

    def _prompt(self, place: RequestPosition) -> Prompt:
        if self._file is None:
            return self._synthetic.prompt(place)
        if (entry := self._file.entry(place)).turns:
            return self._file.prompt(place)
        prompt = self._synthetic.replayed(place, entry)
        if self._settings.output_tokens:
            prompt.output_tokens = self._settings.output_length.at(draws(self._seed, *place).output)
        return prompt

    def _turn(self, place: RequestPosition, prompt: Prompt, history: History) -> Call:
        settings = self._settings
        if prompt.system and not history:
            history = (Message("system", prompt.system),)
        spec = RequestSpec(
            prompt.text,
            prompt.output_tokens,
            settings.stream,
            history,
            options=self._turn_options,
            extra=settings.extra,
            images=self._images.images(place.stage, place.number) if self._images and not place.turn else (),
        )
        call = self._call(place, self._protocol.build(self._prepared.model, spec), expected=prompt.expected)
        if self._is_private and spec.images and settings.images and (path := settings.images.path):
            call.request = replace(call.request, private=call.request.private or Origin(path.name, "an image"))
        # Answers, tools and images add to a prompt, which leaves no figure to hold the server's count against.
        is_plain = prompt.is_last and not (place.turn or settings.tools or spec.images)
        call.asked_prompt_tokens = prompt.tokens if is_plain else None
        call.asked_output_tokens = max(prompt.output_tokens, self._prepared.model.dialect.least_max_tokens)
        if not prompt.is_last:
            call.follow_up = partial(self._next_turn, place, spec.messages)
        return call

    def _next_turn(self, previous: RequestPosition, history: History, reply: Reply) -> Call | None:
        if not reply.ok or not (reply.text or reply.reasoning or reply.tool_calls):
            return None
        place = previous._replace(turn=previous.turn + 1)
        prompt, limit = self._prompt(place), self._prepared.limit
        so_far = (reply.prompt_tokens or 0) + (reply.output_tokens or 0)
        results = self._tool_results(place, reply)
        added = sum(len(result.text) for result in results) or len(prompt.text)
        needed = so_far + added / CHARACTERS_PER_TOKEN + prompt.output_tokens
        # Only plain synthetic conversations could be checked against the context beforehand.
        if (self._file or self._settings.tools) and limit and needed > limit.tokens:
            return None
        if results and self._settings.tools:
            prompt.text, prompt.expected = "", None
            call = self._turn(place, prompt, (*history, self._protocol.own_turn(reply), *results))
            call.pause_s = self._settings.tools.pause
            return call
        return self._turn(place, prompt, (*history, Message("assistant", _answer_in(reply))))

    def _tool_results(self, place: RequestPosition, reply: Reply) -> History:
        if self._settings.tools is None:
            return ()
        tokens = (self._settings.tools.result_tokens or DEFAULT_TOKENS).at(draws(self._seed, *place).prompt)
        return tool_results(reply, f"{self._identity} {place}", max(1, round(tokens / self._prepared.tokens_per_word)))

    def _transcription(self, place: RequestPosition) -> Call:
        recording = self._recordings.recording(place.stage, place.number)
        spec = RequestSpec("", audio=recording, extra=self._settings.extra)
        call = self._call(place, self._protocol.build(self._prepared.model, spec))
        call.audio_s = recording.seconds
        if self._is_private and (audio := self._settings.audio) and audio.path:
            call.request = replace(call.request, private=Origin(audio.path.name, "a recording"))
        return call

    def _whole(self, place: RequestPosition, prompts: list[Prompt]) -> Call:
        """A request to embed, rank, decide or speak."""
        task, extra, texts = self._protocol.task, self._settings.extra, tuple(prompt.text for prompt in prompts)
        if task is Task.RANK:
            spec = RequestSpec(passage(f"{self._identity} {place} query", _QUERY_WORDS), texts=texts, extra=extra)
        else:
            spec = RequestSpec(
                texts[0], texts=texts[1:], questions=self._questions if task is Task.DECIDE else (), extra=extra
            )
        expected = prompts[0].expected if len(prompts) == 1 else None
        call = self._call(
            place, self._protocol.build(self._prepared.model, spec), len(spec.questions or texts), expected
        )
        if task is Task.EMBED:
            call.asked_prompt_tokens = sum(prompt.tokens or 0 for prompt in prompts) or None
        return call

    def _finished(self, place: RequestPosition, entry: Entry, output_tokens: int | None = None) -> Call:
        """A whole request of the user's. Its answer is held to `output_tokens`, or else to the recorded length."""
        assert entry.body is not None
        protocol, model, settings = self._protocol, self._prepared.model, self._settings
        stream = settings.stream and protocol.streams
        body = own_body(protocol, model, entry.body, entry.route, stream, Option.USAGE in self._options)
        choices = body["n"] if type(body.get("n")) is int and body["n"] > 1 else 1
        limit = output_tokens or -(-(entry.output_tokens or 0) // choices)
        # An answer that is forced to go on cannot end as JSON, as a call or at a stop string.
        is_free_text = not may_end_early({key: value for key, value in body.items() if value and key != "messages"})
        forced = bool(limit) and Option.FORCE_LENGTH in self._options
        forced = forced and (is_free_text or "force_length" in settings.model_fields_set)
        body = with_limit(protocol, model, body, limit, forced) if limit else body
        texts = body.get("input", body.get("documents"))
        is_list = isinstance(texts, list) and texts and not isinstance(texts[0], int)
        items = None if protocol.task is Task.GENERATE else len(texts or ()) if is_list else 1
        call = self._call(place, protocol.wrap(model, merged(body, settings.extra), stream), items, entry.expected)
        call.may_end_early = not (forced and is_free_text)
        call.asked_output_tokens = limit * choices or None
        return call

    def _from_file(self, call: Call, file: Path, entry: Entry) -> Call:
        call.row = entry.where
        if self._is_private and entry.has_text:
            call.request = replace(call.request, private=Origin(file.name, entry.where))
        return call

    def _call(
        self, place: RequestPosition, request: Request, items: int | None = None, expected: ExpectedAnswer | None = None
    ) -> Call:
        call = Call(place.number, self._index, self._protocol, request, place.turn, items=items)
        if self._file and self._settings.file:
            self._from_file(call, self._settings.file, self._file.entry(place))
        if expected or self._settings.expect:
            call.expected = tuple(each for each in (self._settings.expect, expected) if each)
        cancel = self._settings.cancel
        if cancel and evenly(CANCEL, self._seed + place.turn * 1009, place.number) < cancel.share:
            call.cancel_after_s = cancel.after
        return call

    @cached_property
    def _recordings(self) -> RecordingSource:
        return RecordingSource(self._settings.audio, self._identity)

    @cached_property
    def _tensors(self) -> Request:
        spec = RequestSpec(
            passage(self._identity, _QUERY_WORDS), rows=self._settings.batch_size, extra=self._settings.extra
        )
        request = self._protocol.build(self._prepared.model, spec)
        return next((own.marked(request) for own in self._target.own_texts if self._is_private), request)

    @cached_property
    def _questions(self) -> tuple[Question, ...]:
        return tuple(_question(number) for number in range(self._settings.questions))


def _answer_in(reply: Reply) -> str:
    """What a chat client keeps of a reply. A server with no reasoning parser leaves the reasoning in the text."""
    answer = without_reasoning(reply.text)
    return answer if answer.strip() else _NO_ANSWER


def _question(number: int) -> Question:
    name, topic = f"q{number + 1}", passage(f"question {number}", 2)
    if number % 3 == 0:
        return Question(name, "predicate", f"Is the text about {topic}?")
    if number % 3 == 1:
        return Question(name, "choice", f"What is the text's tone on {topic}?", ("positive", "neutral", "negative"))
    return Question(name, "score", f"How much does the text say on {topic}?", ("nothing", "little", "much"))


def _rows_in(request: Request, asked: int) -> int:
    """The true batch size: a sample, or a model with a fixed first dimension, overrides `batch_size`."""
    instances, shape = get_field(request.body, "instances"), get_field(request.body, "inputs.0.shape")
    if isinstance(instances, list):
        return len(instances)
    if isinstance(shape, list) and shape and isinstance(shape[0], int | str) and str(shape[0]).isdecimal():
        return int(shape[0]) if len(shape) > 1 or shape[0] == asked else 1
    for rows in (get_field(request.body, path) for path in ("dataframe_records", "dataframe_split.data")):
        if isinstance(rows, list):
            return len(rows)
    return asked
