"""A client's tool loop: ask, read the reply as the client does, send the results back, until the model answers."""

from dataclasses import dataclass, field, replace
from typing import Any

from infercheck.answers.tool_calls import CallDefect, Kind, find_call_defects, has_miswritten_call, shown
from infercheck.probe.cases.valid_requests import invited_tool_call
from infercheck.probe.check import Fault
from infercheck.probe.client.observation import Observation, Purpose, reached_max_tokens
from infercheck.probe.profiles.faults import Broken, ClientFault, Trouble
from infercheck.probe.profiles.readers.read import is_usable, read_as
from infercheck.probe.profiles.readers.reading import Objection, Reading
from infercheck.probe.profiles.requests import TASK_TOOLS, TASKS, Wording
from infercheck.probe.profiles.stand_in import FIRST_REQUEST, NEXT_REQUEST, Body, StandIn, is_served
from infercheck.probe.profiles.turns import tool_round
from infercheck.protocols.core.conversation import ToolCall
from infercheck.protocols.core.reply import DeviationKind
from infercheck.protocols.core.request_spec import Option, RequestSpec
from infercheck.results.outcomes import Outcome

_MADE_UP = Reading(calls=[ToolCall(TASK_TOOLS[0].name, '{"city": "Oslo"}', "call00001")])
_LOST_CALLS = (Kind.AS_TEXT, Kind.SWALLOWED)
_UNUSABLE_CALLS = (*_LOST_CALLS, Kind.NAME, Kind.NOT_AN_OBJECT)
_NO_ARGUMENTS = CallDefect(Kind.MISMATCH, "the arguments that the model wrote", "every call's arguments are empty")
_CHECKS_OF_CALLS = ("stream.tool-call", "tools.broken-call", "tools.wrong-arguments", "tools.stream-differs")


@dataclass
class ToolLoop:
    client: StandIn
    streamed: bool
    wording: Wording
    first: Observation | None = None
    call: Reading = field(default_factory=lambda: _MADE_UP)
    """The reply that called a tool, or a made-up one if the model would not."""
    turns: list[Any] = field(default_factory=list)
    ended_by: ClientFault | None = None

    @property
    def saw_a_call(self) -> bool:
        return self.call is not _MADE_UP

    def run(self, most_rounds: int = 3) -> None:
        """Raises Broken."""
        reading: Reading | None = self._first_call()
        for _ in range(most_rounds - 1):
            if reading is None or not _has_usable_calls(reading):
                return
            self.turns += tool_round(self.client.route.protocol.name, self.wording, reading, self.streamed)
            reading = self._read(self.client.send(NEXT_REQUEST, self._body(), is_known_to_end=self.saw_a_call))

    def _body(self) -> Body:
        return self.client.body(self.wording, self.streamed, self.turns)

    def _first_call(self) -> Reading:
        """Asks in other words if a call is defective, and at last forces one, so that no weak model is taken for a
        faulty server.
        """
        suspects: list[tuple[Observation, CallDefect]] = []
        for task in TASKS:
            self.wording = replace(self.wording, task=task)
            if not self._may_call_unforced():
                break
            observation = self.client.send(FIRST_REQUEST, self._body())
            self.first = self.first or observation
            if self._take(observation):
                return self.call
            if (defect := self._defect_in(observation)) is None:
                break
            suspects.append((observation, defect))
        is_confirmed = len(suspects) == 2 and suspects[0][1].kind is suspects[1][1].kind
        if is_confirmed and not any(defect.may_be_the_model for _, defect in suspects):
            raise Broken(self._call_fault(*suspects[0]))
        if (forced := self._forced()) and self._take(forced):
            return self.call
        self.first = self.first or self.client.send_briefly(FIRST_REQUEST, self._body())
        if forced and self._defect_in(forced) is _NO_ARGUMENTS and (is_confirmed or not suspects):
            raise Broken(self._call_fault(forced, _NO_ARGUMENTS))
        return self.call

    def _may_call_unforced(self) -> bool:
        """A whole probe has asked once already, which saves waiting for the same prose for each client."""
        route = self.client.route
        if route.session.settings.clients or not route.works:
            return True
        invited = invited_tool_call(route)
        return not (invited.reply.ok and invited.reply.text and not invited.reply.tool_calls) or bool(
            self._defect_in(invited)
        )

    def _forced(self) -> Observation | None:
        client, route = self.client, self.client.route
        options = {Option.TOOLS: TASK_TOOLS[:1], Option.TOOL_CHOICE: "named"}
        choice = route.protocol.body(route.model, RequestSpec("", options=options))["tool_choice"]
        body = client.limited(self._body() | {"tool_choice": choice}, client.room)
        attempt = replace(client.attempt("a forced tool call", body), purpose=Purpose.OWN, may_be_absent=True)
        observation = route.call(attempt)
        return observation if is_served(observation) else None

    def _take(self, observation: Observation) -> bool:
        reading = self._read(observation)
        if reading is None or not _has_usable_calls(reading):
            return False
        # Clients that take a call without an id make one up.
        calls = [replace(call, id=call.id or f"call{number:05}") for number, call in enumerate(reading.calls)]
        self.call, self.first = replace(reading, calls=calls), self.first or observation
        return True

    def _read(self, observation: Observation) -> Reading | None:
        """None for a reply that we cut short, which no client would have seen."""
        if observation.reply.outcome is Outcome.CANCELLED or (observation.reply.ok and _is_cut(observation)):
            return None
        protocol = self.client.route.protocol.name
        try:
            reading = read_as(
                self.client.profile.reader_for(protocol), protocol, observation.exchange, observation.reply
            )
        except Objection as objection:
            raise Broken(objection_fault(self.client, observation, objection)) from None
        if not observation.ran_the_model and not (
            all(map(is_usable, reading.calls)) and (reading.text or reading.calls)
        ):
            raise Broken(self.client.failure(observation))
        return reading

    def _defect_in(self, observation: Observation) -> CallDefect | None:
        reply, protocol = observation.reply, self.client.route.protocol.name
        if _is_cut(observation) or has_miswritten_call(reply.text):
            return None
        if reply.tool_calls and all(call.arguments.strip() in ("", "{}") for call in reply.tool_calls.values()):
            return _NO_ARGUMENTS if TASK_TOOLS[0].name in shown(reply) else None
        defects = find_call_defects(reply, TASK_TOOLS, protocol, finished=True, forced=False)
        return next((each for each in defects if each.kind in _UNUSABLE_CALLS), None)

    def _call_fault(self, observation: Observation, defect: CallDefect) -> ClientFault:
        checks = ("tools.unparsed-call",) if defect.kind in _LOST_CALLS else _CHECKS_OF_CALLS
        return self.client.fault(
            Trouble.UNREADABLE,
            observation,
            defect.expected,
            defect.observed,
            observed=defect.observed,
            answer=shown(observation.reply),
            identity=(defect.kind.name,),
            is_same_as=lambda check, other: check in checks and other.severity is None,
        )


def _is_cut(observation: Observation) -> bool:
    return observation.reply.outcome is Outcome.CANCELLED or reached_max_tokens(observation)


def _has_usable_calls(reading: Reading) -> bool:
    names = [tool.name for tool in TASK_TOOLS]
    has_arguments = any(call.name == names[0] and call.arguments.strip() != "{}" for call in reading.calls)
    return has_arguments and all(is_usable(call) and call.name in names for call in reading.calls)


def objection_fault(client: StandIn, observation: Observation, objection: Objection) -> ClientFault:
    kind = objection.kind

    def is_same_as(check: str, other: Fault) -> bool:
        if kind is DeviationKind.TOOL_DELTA:
            return check in _CHECKS_OF_CALLS[:2] and any(each.kind is kind for each in observation.reply.deviations)
        if other.observation is not observation:
            return False
        if kind in (DeviationKind.MISSING_FIELD, DeviationKind.ILLEGAL_VALUE):
            field_name = objection.rule.rpartition(" ")[2].rpartition(".")[2]
            return check.endswith(".malformed") or (check.endswith(kind) and f"{field_name}`" in (other.observed or ""))
        return check.endswith((".malformed", f".{kind}")) and objection.rule != "repeated-role"

    return client.fault(
        Trouble.UNREADABLE,
        observation,
        "a reply that the client can read",
        objection.observed,
        observed=objection.observed,
        identity=(objection.identity,),
        rule=objection.rule,
        is_same_as=is_same_as,
    )
