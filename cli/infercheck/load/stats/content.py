"""Adds up the canaries and the sampled replies of one stage."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from infercheck.load.records.format import CanaryMark, RecordedPart, SampleMark
from infercheck.results.content import CanaryResult, ReplySample

WINDOW = 24
"""Plain misses are counted among this many successive answers, so that rare ones never add up in a long stage."""
_MISSES = 4
_MISSES_IF_SAMPLED = WINDOW // 2
_MISSED_QUESTIONS = 3
_GARBLED_ANSWERS = 2
_GARBLED_ALONG_PATH, _MISSES_ALONG_PATH = 3, 12
"""In a row, since a sampled answer to a long prompt can be anything once."""

SAMPLES_OF_A_KIND = 3
_MOST_FAILED_SAMPLES = 12
_MOST_GOOD_SAMPLES = 6


class CanaryEvidence:
    """Decides whether one model's wrong answers are too many for chance.

    Batching changes the arithmetic slightly, which can tip a small model into a sensible but wrong answer, and may do
    so again for the same question. It does not make garbage, and it does not tip most questions at once.
    """

    def __init__(self) -> None:
        self.broken = False
        self._recent: deque[CanaryMark] = deque(maxlen=WINDOW)
        self._garbled = 0
        self.missed_along_path: list[CanaryMark] = []
        """Since the last right answer there."""

    def add(self, canary: CanaryMark) -> None:
        if not canary.answered:
            return
        if canary.along_path:
            self.missed_along_path = run = [*self.missed_along_path[-WINDOW:], canary] if canary.defect else []
            self.broken |= len(run) >= _MISSES_ALONG_PATH or sum(each.garbled for each in run) >= _GARBLED_ALONG_PATH
            return
        self._recent.append(canary)
        if canary.defect is None:
            return
        self._garbled += canary.garbled
        missed = [each.question for each in self._recent if each.defect]
        too_many = len(missed) >= (_MISSES_IF_SAMPLED if canary.sampled else _MISSES)
        if (too_many and len(set(missed)) >= _MISSED_QUESTIONS) or self._garbled >= _GARBLED_ANSWERS:
            self.broken = True


class SampleQuota:
    """Admits the first few replies of each outcome for each part of the mix, up to a limit for the stage."""

    def __init__(self) -> None:
        self._taken: Counter[tuple[str, str, int]] = Counter()
        self._of_kind: Counter[str] = Counter()

    def admits(self, kind: str, outcome: str, part: int) -> bool:
        most = _MOST_GOOD_SAMPLES if kind == "good" else _MOST_FAILED_SAMPLES
        if self._taken[kind, outcome, part] >= SAMPLES_OF_A_KIND or self._of_kind[kind] >= most:
            return False
        self._taken[kind, outcome, part] += 1
        self._of_kind[kind] += 1
        return True


class ContentStats:
    def __init__(self, parts: Sequence[RecordedPart]) -> None:
        self.samples: list[ReplySample] = []
        self._parts = parts
        self._quota = SampleQuota()
        self._canaries = CanaryResult()
        self._checked: set[int] = set()
        self._distance_sum = self._distance_alone_sum = 0.0
        self._evidence: defaultdict[int, CanaryEvidence] = defaultdict(CanaryEvidence)

    def add(self, mark: CanaryMark | SampleMark) -> None:
        if not 0 <= mark.part < len(self._parts):
            raise ValueError("its part is impossible")
        if isinstance(mark, CanaryMark):
            self._add_canary(mark)
        elif self._quota.admits(mark.kind, mark.outcome, mark.part):
            self._add_sample(mark)

    def canaries(self) -> CanaryResult | None:
        """None if no model of the run has canaries."""
        if not any(part.canaries for part in self._parts):
            return None
        broken = [self._parts[part].name for part, evidence in sorted(self._evidence.items()) if evidence.broken]
        unchecked = [each.name for part, each in enumerate(self._parts) if each.canaries and part not in self._checked]
        total = self._canaries.model_copy(update={"broken": bool(broken)})
        if len(self._parts) > 1:
            total.broken_parts, total.unchecked_parts = broken, unchecked
        return total

    def _add_canary(self, canary: CanaryMark) -> None:
        total = self._canaries
        total.sent += 1
        total.answered += canary.answered
        if canary.distances and canary.distance_alone is not None:
            self._distance_sum += sum(canary.distances)
            self._distance_alone_sum += canary.distance_alone * len(canary.distances)
            total.distance_tokens += len(canary.distances)
            total.distance = round(self._distance_sum / total.distance_tokens, 4)
            total.distance_alone = round(self._distance_alone_sum / total.distance_tokens, 4)
        total.along_path += canary.along_path
        if canary.answered:
            self._checked.add(canary.part)
        evidence = self._evidence[canary.part]
        evidence.add(canary)
        if canary.defect and not canary.along_path:
            self._add_wrong(canary)
        elif evidence.broken:
            while evidence.missed_along_path:
                self._add_wrong(evidence.missed_along_path.pop())

    def _add_wrong(self, canary: CanaryMark) -> None:
        total, defect = self._canaries, canary.defect or ""
        total.wrong += 1
        total.defects[defect] = total.defects.get(defect, 0) + 1
        if total.first_wrong_s is None or canary.sent_s < total.first_wrong_s:
            total.first_wrong_s = canary.sent_s

    def _add_sample(self, mark: SampleMark) -> None:
        self.samples.append(
            ReplySample(
                kind=mark.kind,
                part=self._parts[mark.part].name if len(self._parts) > 1 else None,
                number=mark.number,
                outcome=mark.outcome,
                message=mark.message,
                prompt=mark.prompt,
                reply=mark.reply,
                expected=mark.expected,
            )
        )
