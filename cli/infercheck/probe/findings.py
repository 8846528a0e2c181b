"""Turns the faults that checks yield into findings: one for each check, protocol, model, route and needs."""

import re
from typing import NamedTuple

from infercheck.discovery.diagnosis import answer_of
from infercheck.discovery.server import Unready
from infercheck.probe.check import Check, Fault
from infercheck.probe.checks.health import not_ready
from infercheck.probe.client.reproduce import command_for, command_line, version_flag
from infercheck.probe.client.route import ModelRoute
from infercheck.probe.client_view import client_view
from infercheck.probe.generated.reporting import explained
from infercheck.probe.hints import Hint, thin_route_hint
from infercheck.protocols.core.exchange import Exchange
from infercheck.results.probe import SEVERITIES, Evidence, Finding, finding_id
from infercheck.results.redaction import excerpt, redact

_LONGEST_ANSWER = 280


class _Scope(NamedTuple):
    protocol: str | None
    model: str | None
    route: str
    needs: tuple[str, ...]


Found = tuple[Finding, list[tuple[ModelRoute, Fault]]]


def found_by(check: Check, faults: list[tuple[ModelRoute, Fault]]) -> list[Found]:
    """Each finding, with the faults that it stands for."""
    groups: dict[_Scope, list[tuple[ModelRoute, Fault]]] = {}
    faults = [
        (route, fault)
        for route in dict.fromkeys(route for route, _ in faults)
        for fault in explained(route, check.id, [fault for owner, fault in faults if owner is route])
    ]
    for route, fault in sorted(faults, key=lambda pair: SEVERITIES.index(pair[1].severity or check.severity)):
        label = fault.route or route.protocol.route(route.model, fault.observation.streamed)
        protocol, model = (None, None) if fault.server_wide else (route.protocol.name, route.model.name)
        needs = () if fault.keeps_id else (*sorted(fault.needs), *fault.identity)
        groups.setdefault(_Scope(protocol, model, label, needs), []).append((route, fault))
    return [(_finding(check, scope, group), group) for scope, group in groups.items()]


def unready_finding(error: Unready) -> Finding:
    """For a server that is too far from ready to list its models."""
    request = error.exchange.request
    route = f"{request.method} {request.path}"
    return Finding(
        id=finding_id(not_ready.id, None, None, route),
        check=not_ready.id,
        severity=not_ready.severity,
        protocol=None,
        model=None,
        route=route,
        cases=["the server's first answer"],
        title=not_ready.title,
        expected="200, ready",
        observed=answer_of(error.exchange),
        why=not_ready.why,
        fix=not_ready.fix,
        fixer=not_ready.fixer,
        harm=not_ready.harm,
        curl=command_line(error.endpoint, request, flags=version_flag(error.endpoint, error.exchange)),
        evidence=_evidence(error.exchange),
    )


def _finding(check: Check, scope: _Scope, group: list[tuple[ModelRoute, Fault]]) -> Finding:
    route, first = group[0]
    observation, hint, texts = first.observation, _hint(check, route, first), first.diagnosis or check
    # Faults with other causes may share the finding, which goes away only when each has been fixed.
    diagnosed = [first, *(fault for _, fault in group if fault.diagnosis)]
    fixes = ((_hint(check, route, fault) or fault.diagnosis or check).fix for fault in diagnosed)
    observed = excerpt(observation.without_private_text(first.observed) if first.observed else observation.summary, 500)
    is_private = observation.exchange.request.private is not None
    flags = "-o /dev/null -D -" if observation.reply.speech else first.curl_flags
    earlier = f"{command_for(route, first.preceded_by)}; " if first.preceded_by else ""
    is_about_delivery = check.family in ("stream", "hidden") or not observation.answered
    return Finding(
        id=finding_id(check.id, *scope),
        check=check.id,
        severity=(hint and hint.severity) or first.severity or check.severity,
        protocol=scope.protocol,
        model=scope.model,
        route=scope.route,
        cases=list(dict.fromkeys(case for _, fault in group for case in fault.cases or (fault.observation.case,))),
        needs=_needs([fault for _, fault in group]),
        rows=list(dict.fromkeys(row for _, fault in group for row in fault.rows)),
        title=texts.title,
        expected=excerpt(observation.without_private_text(first.expected), 500),
        observed=observed,
        answer=None if is_private else _shortened(first.answer),
        good_answer=None if is_private else _shortened(first.good_answer),
        client_view=client_view(route.protocol, observation.exchange) if is_about_delivery else None,
        why=texts.why,
        fix=" ".join(dict.fromkeys(fixes)),
        fixer=(hint and hint.fixer) or texts.fixer or check.fixer,
        harm=check.harm,
        by_design=bool(hint and hint.by_design),
        cause=re.sub(r"\d+", "#", observed) if first.cause is None else observation.without_private_text(first.cause),
        curl=first.command or earlier + command_for(route, observation, flags),
        evidence=_evidence(observation.exchange),
    )


def _needs(faults: list[Fault]) -> list[str]:
    """A finding that keeps its released id may have several causes. A baseline tells by their needs if one is new."""
    return list(dict.fromkeys(name for fault in faults for name in fault.needs)) if faults[0].needs else []


def _hint(check: Check, route: ModelRoute, fault: Fault) -> Hint | None:
    server, protocol = route.session.server.kind, route.protocol.name
    own = (hint for hint in (fault.diagnosis or check).hints if hint.fits(server, protocol))
    return thin_route_hint(server, protocol, check.id) or next(own, None)


def _shortened(answer: str | None) -> str | None:
    """Unlike an excerpt, this keeps the white space at both ends, which may be the fault."""
    if answer is None:
        return None
    text = redact(answer, from_server=True)
    return text if len(text) <= _LONGEST_ANSWER else text[: _LONGEST_ANSWER - 3] + "..."


def _text_of(body: bytes, limit: int) -> str | None:
    """Shows a body as far as it is text, which for a form is up to its file."""
    text, is_binary, _ = body.partition(b"\0")
    if is_binary:
        lines = excerpt(text.rpartition(b"\r\n\r\n")[0], limit)
        return f"{lines}\n(binary data; {len(body):,} bytes in all)".strip()
    return excerpt(text, limit) or None


def _evidence(exchange: Exchange) -> Evidence:
    withheld = exchange.request.private and f"(not shown: {exchange.request.private} is private; see --save-replies)"
    return Evidence(
        request=f"{exchange.request.method} {exchange.request.path}",
        request_body=withheld or _text_of(exchange.request.content(), 600),
        status=exchange.status_name,
        content_type=excerpt(exchange.headers.get("content-type", ""), 100) or None,
        response_body=withheld or _text_of(exchange.body, 1500),
        elapsed_s=round(exchange.elapsed_s, 3),
    )
