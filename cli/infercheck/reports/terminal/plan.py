"""A plan in the terminal."""

from infercheck.reports import plan, stages
from infercheck.reports.terminal.page import Page
from infercheck.results.plan import PlanResult


def write_plan(page: Page, result: PlanResult) -> None:
    for target in dict.fromkeys(map(stages.describe_target, result.targets)):
        page.paragraph(target, style="bold")
    if not result.measured:
        return
    page.heading("Measured")
    page.table(plan.stage_table(result))
    page.paragraph(f"{plan.STAGES_CAPTION} {plan.fit_summary(result)}", 2, "dim")
    if result.confirmations:
        page.heading("At the planned rate")
        page.table(plan.confirmation_table(result))
        page.paragraph(plan.confirmation_summary(result), 2, "dim")
    page.heading("Plan")
    for label, text in plan.facts(result):
        page.labelled(f"  {label:<13}", text)
