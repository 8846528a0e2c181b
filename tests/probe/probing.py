"""Runs the probe in-process, and picks its result apart."""

from infercheck.probe.registry import select_checks
from infercheck.probe.runner import probe
from infercheck.probe.settings import ProbeTarget, Settings
from infercheck.protocols.registry import PROTOCOLS
from infercheck.transport.endpoint import Endpoint


def run(url, *only, level="standard", protocols=(), key=None, timeout_s=10, target=None, **settings):
    """The result for one URL. Naming checks and protocols keeps a test quick."""
    chosen = tuple(each for each in PROTOCOLS if not protocols or each.name in protocols)
    targets = [ProbeTarget(Endpoint.parse(url, key, timeout_s=timeout_s), **(target or {}))]
    # The mock's small context keeps tests quick, and holds no coding agent.
    checks = select_checks(level, only, () if only else ["client.too-large"])
    return probe(targets, Settings(level=level, protocols=chosen, **settings), checks).targets[0]


def found(result, severity=None):
    return {finding.check for finding in result.findings if severity in (None, finding.severity)}


def states(result):
    return {(each.model, each.protocol): each.state for each in reversed(result.surfaces)}
