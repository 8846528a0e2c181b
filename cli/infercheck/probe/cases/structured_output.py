"""The requests for JSON that the `parameter` and `output` checks share."""

from typing import Any

from infercheck.answers.defects import DefectKind
from infercheck.answers.structured import find_json_defect
from infercheck.probe.check import Fault
from infercheck.probe.client.ask import ask
from infercheck.probe.client.observation import Observation, reached_max_tokens
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.request_spec import Option

COLOUR_SCHEMA = {
    "type": "object",
    "properties": {"colour": {"type": "string", "enum": ["red", "blue"]}},
    "required": ["colour"],
    "additionalProperties": False,
}
FORMATS: dict[Option, Any] = {Option.JSON_OBJECT: True, Option.JSON_SCHEMA: COLOUR_SCHEMA}
CASES = {Option.JSON_OBJECT: "JSON mode", Option.JSON_SCHEMA: "a JSON schema"}

_FITTING = ('{"colour":"red"}', '{"colour":"blue"}')
_SHORT_TOKENS = 16
_ROOMY_TOKENS = 64
# It invites prose, and has the word without which some servers refuse the format.
_PROSE_PROMPT = "Who invented JSON?"
# A model that is not asked for JSON may stall where the grammar forces it, so a stall is confirmed on these.
_JSON_PROMPTS = ("Give the colour of the sky as JSON.", "Give the colour of a ripe tomato as JSON.")
_SUSPICIOUS_WHITE_SPACE = 3


def short_json(route: ModelRoute, option: Option) -> Observation:
    return _send(route, option, _PROSE_PROMPT, _SHORT_TOKENS)


def has_the_format(observation: Observation, option: Option) -> bool:
    """Whether the reply is JSON of the requested form, or the start of it where `max_tokens` cut it."""
    text, is_cut = observation.reply.text.strip(), reached_max_tokens(observation)
    if option is Option.JSON_OBJECT:
        return text.startswith("{") and (is_cut or find_json_defect(text) is None)
    compact = "".join(text.split())
    return compact in _FITTING or (is_cut and any(each.startswith(compact) for each in _FITTING))


def endless_white_space(route: ModelRoute, option: Option) -> Fault | None:
    """A grammar that allows any white space between JSON's tokens lets a model write it for ever."""
    short = short_json(route, option)
    text = short.reply.text
    if not reached_max_tokens(short) or len(text) - len(text.rstrip()) < _SUSPICIOUS_WHITE_SPACE:
        return None
    for prompt in _JSON_PROMPTS:
        observation = _send(route, option, prompt, _ROOMY_TOKENS)
        defect = find_json_defect(observation.reply.text, finished=not reached_max_tokens(observation))
        if defect is None or defect.kind is not DefectKind.ENDLESS_WHITE_SPACE:
            return None
        observed = f"the reply {defect.detail}, on {len(_JSON_PROMPTS)} prompts"
    return Fault(observation, "JSON that ends", observed, cause="white space", answer=observation.reply.text)


def _send(route: ModelRoute, option: Option, prompt: str, max_tokens: int) -> Observation:
    options = {option: FORMATS[option]}
    return ask(route, CASES[option], route.small(max_tokens, prompt=prompt, options=options))
