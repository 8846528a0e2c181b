"""The text of each request: synthetic, or from the user's file."""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from infercheck.inputs.expected import ExpectedAnswer
from infercheck.inputs.traffic.entry import Entry
from infercheck.inputs.traffic.reader import MOONCAKE_BLOCK_TOKENS
from infercheck.load.scenario.workload import WorkloadSettings
from infercheck.load.workload.draws import PART, PREFIX_HIT, draws, evenly
from infercheck.load.workload.prepared import PreparedPart
from infercheck.load.workload.text import UNIQUE_WORDS, passage, story_prompt
from infercheck.protocols.core.protocol import Protocol
from infercheck.protocols.own_requests import can_carry


class RequestPosition(NamedTuple):
    """Where a request stands in the run."""

    stage: int
    number: int
    turn: int = 0


@dataclass(slots=True)
class Prompt:
    text: str
    output_tokens: int
    tokens: int | None = None
    """What the server should count for the text sent alone; None for a file's."""
    is_last: bool = True
    system: str | None = None
    expected: ExpectedAnswer | None = None


class SyntheticPrompts:
    def __init__(self, settings: WorkloadSettings, prepared: PreparedPart, seed: int, identity: str, chat: bool):
        self._settings, self._prepared, self._seed, self._identity = settings, prepared, seed, identity
        self._write = story_prompt if chat else passage

    def prompt(self, place: RequestPosition) -> Prompt:
        settings, drawn = self._settings, draws(self._seed, *place)
        tokens = settings.prompt_length.at(drawn.prompt)
        words = self._prepared.words_for(tokens, place.turn)
        shared = self._prefix(place, drawn.prefix, words) if settings.prefix and not place.turn else (0, "")
        text = shared[1] + self._write(f"{self._identity} {place}", words - shared[0])
        turns = settings.turns.at(draws(self._seed, place.stage, place.number).turns) if settings.turns else 1
        return Prompt(text, settings.output_length.at(drawn.output), tokens, place.turn + 1 >= turns)

    def replayed(self, place: RequestPosition, row: Entry, block_tokens: int = MOONCAKE_BLOCK_TOKENS) -> Prompt:
        words = self._prepared.words_for(row.prompt_size)
        block_words = max(1, round(block_tokens / self._prepared.tokens_per_word))
        blocks = []
        for hash_id in row.hash_ids[: -(-words // block_words)]:
            blocks.append(passage(f"{self._identity} {place.stage} block {hash_id}", min(words, block_words)))
            words -= block_words
        if words > 0 and row.session and not row.hash_ids:
            # A longer passage begins with the shorter, as a turn begins with the turn before it.
            blocks.append(passage(f"{self._identity} {place.stage} session {row.session}", words))
        elif words > 0:
            blocks.append(self._write(f"{self._identity} {place}", words))
        return Prompt(" ".join(blocks), row.output_tokens or 1, row.prompt_size)

    def _prefix(self, place: RequestPosition, choice: float, prompt_words: int) -> tuple[int, str]:
        """Returns the shared prefix's word count and text. Prefixes last all run, so a warm-up caches them."""
        prefix = self._settings.prefix
        assert prefix is not None
        words = min(round(prefix.tokens / self._prepared.tokens_per_word), prompt_words - 1)
        if words < 1 or evenly(PREFIX_HIT, self._seed, place.number) >= prefix.hit_rate:
            return 0, ""
        return words, passage(f"{self._identity} prefix {int(choice * prefix.count)}", words) + " "


class FilePrompts:
    def __init__(self, settings: WorkloadSettings, seed: int, identity: str, protocol: Protocol) -> None:
        self._settings, self._seed, self._identity = settings, seed, identity
        self._entries = [each for each in settings.entries if can_carry(protocol, each.route, each.has_text)]
        if settings.shuffle:
            Random(seed).shuffle(self._entries)

    def entry(self, place: RequestPosition) -> Entry:
        # Each stage starts far from the earlier ones, whose prompts are in the server's cache.
        start = int(place.stage * PART % 1 * len(self._entries))
        return self._entries[(start + place.number) % len(self._entries)]

    def prompt(self, place: RequestPosition) -> Prompt:
        settings, entry = self._settings, self.entry(place)
        turn, turns = entry.turns[place.turn], len(entry.turns)
        if settings.turns:
            turns = min(turns, settings.turns.at(draws(self._seed, place.stage, place.number).turns))
        output = None if settings.output_tokens else turn.output_tokens or entry.output_tokens
        output = output or settings.output_length.at(draws(self._seed, *place).output)
        text = turn.prompt
        if settings.unique and not place.turn:
            text = f"{passage(f'{self._identity} {place}', UNIQUE_WORDS)}\n{text}"
        # A row's `expect` is about the answer to its final question, which `turns` may leave out.
        expected = entry.expected if place.turn + 1 == len(entry.turns) else None
        return Prompt(text, output, None, place.turn + 1 >= turns, entry.system, expected)
