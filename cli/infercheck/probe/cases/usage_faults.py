"""Judges the token counts of one reply."""

from infercheck.probe.check import Fault
from infercheck.probe.client.observation import Observation, max_tokens_of, options_of, written
from infercheck.probe.client.route import ModelRoute
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import Option
from infercheck.protocols.core.token_counts import checked_output_count, prompt_count_fault


def owes_counts(route: ModelRoute, observation: Observation) -> bool:
    """Some servers fill the usage of a stream that did not ask for it with zeros."""
    is_on_request = observation.streamed and Option.USAGE in route.protocol.options
    return observation.reply.ok and (not is_on_request or Option.USAGE in options_of(observation))


def missing_count(route: ModelRoute, observation: Observation) -> Fault | None:
    reply = observation.reply
    if reply.prompt_tokens is None and reply.output_tokens is None and reply.total_tokens is None:
        return Fault(observation, "token counts", "none in the stream" if observation.streamed else "none")
    if reply.output_tokens is None and route.protocol.task is Task.GENERATE:
        return Fault(observation, "token counts", "no count of the output")
    return None


def untrue_count(route: ModelRoute, observation: Observation) -> Fault | None:
    generates = route.protocol.task is Task.GENERATE
    if fault := _wrong_input_count(observation) or (_wrong_output_count(observation) if generates else None):
        return fault
    reason = _why_not_believed(route, observation)
    return Fault(observation, "counts of tokens", reason) if reason else None


def _why_not_believed(route: ModelRoute, observation: Observation) -> str | None:
    """The rules by which `load` rejects a count, such as one in characters."""
    judged = route.protocol, observation.exchange.request, observation.reply
    generates = route.protocol.task is Task.GENERATE
    return prompt_count_fault(*judged) or (checked_output_count(*judged).fault if generates else None)


def _counts_reasoning_in_total(observation: Observation) -> bool:
    """Gemini and xAI leave reasoning out of the output's count. It is declared, or else fits within `max_tokens`."""
    reply = observation.reply
    if not (reply.finishes and (beside := reply.tokens_only_in_total)):
        return False
    return beside == reply.reasoning_tokens or beside + (reply.output_tokens or 0) <= max_tokens_of(observation)


def _wrong_input_count(observation: Observation) -> Fault | None:
    reply, spec = observation.reply, observation.attempt.spec
    prompt, output, total = reply.prompt_tokens, reply.output_tokens, reply.total_tokens
    if prompt is None:
        is_left_out = total is not None and total == output
        return (
            Fault(observation, "a count of the prompt", "a total that counts only the output") if is_left_out else None
        )
    # No tokenizer makes one token of several words, on average.
    # A long prompt may have been cut, which the `context` checks report.
    words = len(spec.prompt.split()) if spec else 0
    if 2 * prompt < words and observation.attempt.subject != "context":
        return Fault(observation, f"about {words} prompt tokens or more", f"{prompt} prompt tokens")
    adds_up = total in (None, prompt + (output or 0)) or _counts_reasoning_in_total(observation)
    if not adds_up and (output is not None or not written(observation)):
        return Fault(observation, f"a total of {prompt} + {output or 0}", f"a total of {total}")
    if (reply.cached_tokens or 0) > prompt:
        return Fault(observation, f"at most {prompt} cached tokens", f"{reply.cached_tokens} cached tokens")
    return None


def _wrong_output_count(observation: Observation) -> Fault | None:
    reply, output, words = observation.reply, observation.reply.output_tokens, len(written(observation).split())
    max_tokens, choices = max_tokens_of(observation), reply.choices
    if output is not None and words > 2 * (output + reply.tokens_only_in_total):
        return Fault(observation, f"about {words} output tokens or more", f"{output} output tokens for {words} words")
    # With more words than max_tokens, it is max_tokens that was ignored.
    if (output or 0) > (max_tokens + 1) * choices and reply.finish is Finish.LENGTH and words <= max_tokens:
        return Fault(
            observation, f"at most {max_tokens * choices} output tokens", f"{output} output tokens for {words} words"
        )
    return None
