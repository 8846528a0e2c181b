"""Says what the canaries of a stage, or their absence from a run, mean."""

from collections.abc import Iterator, Sequence

from infercheck.answers.fingerprint.comparison import is_clear_drift
from infercheck.load.records.format import RecordedPart
from infercheck.results.base import Notice
from infercheck.results.load import StageResult
from infercheck.results.notice_codes import NoticeCode

_LIKELY_CAUSES = (
    "No status code shows this fault. It usually lies in batching, the KV cache or the prefix cache: lower the batch "
    "size (vLLM: --max-num-seqs; llama.cpp: --parallel), then turn off prefix caching, cache quantization and "
    "speculative decoding one at a time."
)
_CHECK_THE_MODEL = (
    "Run `infercheck probe` to find the cause. To measure a model with dummy weights, set `canaries: false`."
)
_FEWEST_TOKENS = 8


def broken_canaries(stage: StageResult) -> Iterator[Notice]:
    if stage.canaries and stage.canaries.broken:
        of_parts = f" ({', '.join(stage.canaries.broken_parts)})" if stage.canaries.broken_parts else ""
        message = (
            f"{stage.name}{of_parts}: {stage.canaries.wrong:,} of {stage.canaries.answered:,} canaries got a wrong "
            f"answer, starting {stage.canaries.first_wrong_s:.1f} s into the stage. The model answered the same "
            "questions correctly before the load."
        )
        yield Notice(code=NoticeCode.WRONG_ANSWERS, message=message, remedy=_LIKELY_CAUSES)


def canary_warnings(stage: StageResult) -> Iterator[Notice]:
    if stage.canaries and stage.canaries.wrong and not stage.canaries.broken:
        message = (
            f"{stage.name}: {stage.canaries.wrong:,} of {stage.canaries.answered:,} canaries got a wrong answer, "
            "which is too few to tell a fault of the server from a slip of the model."
        )
        yield Notice(code=NoticeCode.CANARY_MISSED, message=message, remedy="A longer stage sends more canaries.")
    elif (canaries := stage.canaries) and not canaries.broken and canaries.distance_tokens >= _FEWEST_TOKENS:
        distance, alone = canaries.distance or 0.0, canaries.distance_alone or 0.0
        if is_clear_drift(distance, alone):
            message = (
                f"{stage.name}: the canaries were answered correctly, but their log probabilities moved by "
                f"{distance:.2g} under load, and by only {alone:.2g} when they were repeated alone."
            )
            yield Notice(code=NoticeCode.DRIFT_UNDER_LOAD, message=message, remedy=_LIKELY_CAUSES)


def garbage_before_the_load(parts: Sequence[RecordedPart]) -> Iterator[Notice]:
    for part in parts:
        if part.garbage_alone:
            message = f"{part.name}: even before the load, the model answered easy questions with garbage."
            yield Notice(code=NoticeCode.WRONG_ANSWERS, message=message, remedy=_CHECK_THE_MODEL)
        elif part.garbage_along_path:
            message = (
                f"{part.name}: the model answers short, greedy questions rightly, but gives garbage once they have "
                "this workload's sampling, prompt length and tools, even without load."
            )
            yield Notice(code=NoticeCode.WRONG_ANSWERS, message=message, remedy=_CHECK_THE_MODEL)


def unchecked_content(parts: Sequence[RecordedPart], stages: Sequence[StageResult]) -> list[str]:
    reasons = [(part.name, part.no_canaries) for part in parts if part.no_canaries and not part.garbage_alone]
    if len(reasons) == len(parts) and len({reason for _, reason in reasons}) == 1:
        return [f"Content went unchecked, because {reasons[0][1]}."]
    sentences = [f"The content of {name} went unchecked, because {reason}." for name, reason in reasons]
    for stage in stages:
        if stage.requests.ok and (canaries := stage.canaries) and (canaries.unchecked_parts or not canaries.answered):
            of_parts = f" ({', '.join(canaries.unchecked_parts)})" if canaries.unchecked_parts else ""
            sentences.append(f"The content of {stage.name}{of_parts} went unchecked, because no canary got an answer.")
    return sentences


def unmet_request_to_check(unchecked: Sequence[str]) -> Notice:
    return Notice(
        code=NoticeCode.UNCHECKED_CONTENT,
        message=f"The scenario asks for canaries. {unchecked[0]}",
        remedy="Leave out `canaries: true` to accept that.",
    )


def undecided_expectations(stage: StageResult, count: int) -> Iterator[Notice]:
    """Replies that could not be held to `expect` matter once they could have broken the default gate."""
    if count > stage.requests.total / 100:
        message = (
            f"{stage.name}: in {count:,} of {stage.requests.ok:,} replies, the model's reasoning used up the output "
            "tokens before its answer was whole, so `expect` could not be checked."
        )
        yield Notice(code=NoticeCode.UNCHECKED_CONTENT, message=message, remedy="Raise output_tokens, or leave it out.")
