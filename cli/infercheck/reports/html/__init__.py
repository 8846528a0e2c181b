"""One page that works offline. Its content security policy allows its own style and script, and nothing else."""

import base64
import hashlib
import json
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from infercheck.reports import (
    bottlenecks,
    causes,
    clients,
    content,
    findings,
    groups,
    load_summary,
    matrix,
    plan,
    probe_notes,
    ranking,
    stages,
    text,
    trend,
    workloads,
)
from infercheck.reports.html import latency_charts, load_charts, plan_charts, ranking_charts
from infercheck.reports.html.markup import indented_json, with_code
from infercheck.reports.html.timeline import timeline
from infercheck.reports.outages import outage_table
from infercheck.reports.replay import then_and_now
from infercheck.reports.turns import turn_table
from infercheck.results.probe import FAMILIES
from infercheck.results.store import Reportable


def render_html(result: Reportable) -> str:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        text=text,
        bottlenecks=bottlenecks,
        causes=causes,
        clients=clients,
        findings=findings,
        matrix=matrix,
        plan=plan,
        plan_charts=plan_charts,
        probe_notes=probe_notes,
        families=FAMILIES,
        stages=stages,
        workloads=workloads,
        content=content,
        turn_table=turn_table,
        groups=groups,
        then_and_now=then_and_now,
        load_summary=load_summary,
        latency_charts=latency_charts,
        load_charts=load_charts,
        ranking=ranking,
        ranking_charts=ranking_charts,
        trend=trend,
        timeline=timeline,
        outage_table=outage_table,
    )
    environment.filters["json"] = lambda value: json.dumps(value, indent=2, ensure_ascii=False, default=str)
    environment.filters.update(with_code=with_code, indented_json=indented_json)
    environment.filters["describe"] = stages.describe_target
    style, script = _asset("report.css"), _asset("report.js")
    page = environment.get_template(f"{result.kind}.html").render(
        result=result,
        headline=_headline(result),
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
    )
    return text.printable(page)


def _headline(result: Reportable) -> str:
    if result.kind == "ranking":
        return result.summary
    if result.kind == "plan":
        return plan.headline(result)
    return findings.headline(result) if result.kind == "probe" else load_summary.headline(result)


def _asset(name: str) -> Markup:
    return Markup(files(__name__).joinpath("templates", name).read_text(encoding="utf-8"))


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
