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
            message = f"{part.name}: even before the load, the model answered easy questions without a single word."
            yield Notice(code=NoticeCode.WRONG_ANSWERS, message=message, remedy=_CHECK_THE_MODEL)


def unchecked_content(parts: Sequence[RecordedPart]) -> list[str]:
    reasons = [(part.name, part.no_canaries) for part in parts if part.no_canaries and not part.garbage_alone]
    if len(reasons) == len(parts) and len({reason for _, reason in reasons}) == 1:
        return [f"Content went unchecked, because {reasons[0][1]}."]
    return [f"The content of {name} went unchecked, because {reason}." for name, reason in reasons]
