"""What the general checks will say about a reply. They report it, and the search only finds out what it needs."""

from collections.abc import Iterator

from infercheck.probe.cases.ignored_parameters import exceeds_max_tokens
from infercheck.probe.cases.usage_faults import missing_count, owes_counts, untrue_count
from infercheck.probe.client.observation import Observation
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.generated.symptoms import Kind, Symptom, without_numbers
from infercheck.protocols.core.protocol import Task
from infercheck.protocols.core.reply import DeviationKind


def review_symptoms(route: ModelRoute, observation: Observation) -> Iterator[Symptom]:
    def symptom(check: str, observed: str, key: str = "") -> Symptom:
        return Symptom(Kind.FORM, f"{check} {key}", "", observed, (check,))

    for kind, detail in observation.reply.deviations:
        if kind is not DeviationKind.TOOL_DELTA:
            yield symptom(f"{'stream' if observation.streamed else 'response'}.{kind}", detail, without_numbers(detail))
    if route.protocol.reports_usage and owes_counts(route, observation):
        for check, judge in (("usage.missing", missing_count), ("usage.wrong-count", untrue_count)):
            if fault := judge(route, observation):
                yield symptom(check, fault.observed or "")
    if route.protocol.task is Task.GENERATE and observation.answered and (excess := exceeds_max_tokens(observation)):
        yield symptom("parameter.max-tokens", excess)
