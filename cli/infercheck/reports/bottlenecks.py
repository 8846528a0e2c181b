"""Which of a load run's bottlenecks the reports show."""

from infercheck.reports.stages import limit_of, series_of_stages
from infercheck.results.load import LoadResult, StageResult
from infercheck.results.sentences import mid_sentence


def of_sweep(result: LoadResult, indexes: list[int]) -> str:
    """The limit that was met first above the capacity, or else that of the highest step."""
    steps = [step for index in indexes if (step := result.stages[index]).bottleneck]
    if not steps:
        return ""
    capacity = max((each.value or 0 for each in result.capacity if each.sweep == steps[0].sweep), default=0)
    step = next((step for step in steps if step.load > capacity and _is_named(step)), steps[-1])
    assert step.bottleneck
    sentence = step.bottleneck.explanation
    return f"At {step.name}: {mid_sentence(sentence)}"


def of_run(result: LoadResult) -> list[str]:
    """One for each sweep, and for each other stage that has something to say."""
    lines = []
    for indexes in series_of_stages(result):
        stage = result.stages[indexes[0]]
        if stage.sweep is not None:
            lines.append(of_sweep(result, indexes))
        elif limit := limit_of(stage):
            lines.append(f"{stage.name}: {limit}")
    return list(filter(None, lines))


def _is_named(step: StageResult) -> bool:
    return step.bottleneck is not None and step.bottleneck.kind not in ("none", "unknown")
