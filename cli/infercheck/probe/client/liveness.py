"""The known-good request, which shows whether a model still answers, and whether it answers every time."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from infercheck.probe.client.intermittent import MOST_REPEATS, MOST_REPEATS_OF_A_HANG, IntermittentFailures, RouteKey
from infercheck.probe.client.observation import Attempt, Observation
from infercheck.probe.client.sender import Sender
from infercheck.probe.client.slots import MAX_IN_FLIGHT
from infercheck.protocols.core.reply import Finish
from infercheck.protocols.core.request_spec import RequestSpec
from infercheck.threads import in_parallel

_PAUSES_S = (0.1, 0.25, 1.0)
_MOST_EMPTY_REPLIES = 3


class KnownGood:
    """A request like one that the model has answered. The caller keeps all other requests back while it is sent."""

    def __init__(
        self,
        place: RouteKey,
        answered: RequestSpec,
        build: Callable[[RequestSpec], Attempt],
        sender: Sender,
        intermittent: IntermittentFailures,
    ) -> None:
        self.place = place
        self._answered = answered
        self._spec = replace(answered, max_tokens=1)
        self._has_worked = self._has_given_output = False
        self._empty_replies = 0
        self._build = build
        self._sender = sender
        self._intermittent = intermittent
        self._numbers = itertools.count(1)

    def check(self, follows_an_answer: bool = False) -> Observation:
        """Sends it until it is answered, or chance is ruled out. A failure before an answer is intermittent."""
        had_worked = self._has_worked
        first = last = self._send(0, is_sample=follows_an_answer)
        for repeats in range(1, MOST_REPEATS + 1):
            if not last.unserved or last.overloaded or (last.hung and repeats > MOST_REPEATS_OF_A_HANG):
                break
            if last.hung and not self._intermittent.includes_hangs:
                last = self._send_several()
                break
            if repeats == 2 and not had_worked:
                # Some servers refuse a max_tokens of 1.
                self._spec = self._answered
            if repeats <= len(_PAUSES_S) and not self._intermittent.has_bad_replica:
                self._sender.pause(_PAUSES_S[repeats - 1])
            last = self._send(repeats)
        if not last.unserved:
            self._has_worked = True
            if had_worked or first.unreachable:
                self._record(first.turned_away or first, follows_an_answer)
            self._note_if_empty(last)
        return last

    def _note_if_empty(self, observation: Observation) -> None:
        """A model may end at once by chance, but not again and again with no token counted while it also answers."""
        reply = observation.reply
        self._has_given_output |= reply.has_output
        if observation.is_empty and reply.finish is not Finish.LENGTH and not reply.output_tokens:
            self._empty_replies += 1
            if self._has_given_output and self._empty_replies >= _MOST_EMPTY_REPLIES:
                self._intermittent.add(self.place, observation)
                self._intermittent.has_bad_replica = True

    def _record(self, first: Observation, follows_an_answer: bool) -> None:
        if not first.unserved or first.overloaded or first.filtered or self._intermittent.excuses(first):
            return
        if follows_an_answer:
            self._intermittent.add(self.place, first)
            self._intermittent.has_bad_replica = True
        elif not (first.hung or first.busy):
            # A request before it may have restarted the server, so this says nothing about later failures.
            self._intermittent.failures.append((self.place, first))

    def _new_prompt(self, for_any_replica: bool) -> str:
        """A number gets the prompt past a response cache.

        At the start, it also gets past a balancer that routes by the prompt's opening. At the end, it keeps the opening
        that most requests share in the prefix cache, which on a slow server saves reading both prompts again.
        """
        number, prompt = next(self._numbers), self._spec.prompt
        return f"{number}. {prompt.rpartition(' ')[2]}" if for_any_replica else f"{prompt} {number}"

    def _send(self, repeats: int, is_sample: bool = False) -> Observation:
        spec = replace(self._spec, prompt=self._new_prompt(for_any_replica=is_sample or repeats > 0))
        attempt = self._intermittent.hurried(self._build(spec), repeats)
        waits_out_503 = repeats == 0 and not self._intermittent.includes_503
        return self._sender.send_with_backoff(self.place[0], attempt, waits_out_503)

    def _send_several(self) -> Observation:
        """It may have queued behind a request that we gave up on, or met one stuck replica. This costs one timeout."""
        several = in_parallel(self._send, [1] * MAX_IN_FLIGHT, MAX_IN_FLIGHT)
        return min(several, key=lambda each: (each.unserved, not each.overloaded))
