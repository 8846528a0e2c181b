"""Lists every check, and selects checks by id or family."""

from collections.abc import Sequence

from infercheck.errors import InputError, did_you_mean
from infercheck.probe.check import Check
from infercheck.probe.checks import (
    auth,
    client,
    combination,
    concurrency,
    concurrency_groups,
    context,
    drift,
    drift_gateway,
    expect,
    gateway,
    gateway_cooldown,
    health,
    health_disconnects,
    hidden,
    media_audio,
    media_failures,
    media_images,
    mismatch,
    output_concurrency,
    output_json,
    output_length,
    output_paths,
    output_scores,
    output_text,
    output_unicode,
    output_vectors,
    own_requests,
    parameter,
    relation,
    response,
    response_numbers,
    status,
    stream,
    template,
    tools,
    tools_features,
    tools_requests,
    usage,
)
from infercheck.probe.impact import bears_on
from infercheck.results.probe import FAMILIES, LEVELS, Level

_FAMILY_MODULES = (
    health,
    health_disconnects,
    response,
    response_numbers,
    status,
    mismatch,
    hidden,
    context,
    stream,
    parameter,
    usage,
    template,
    tools,
    tools_requests,
    tools_features,
    auth,
    gateway,
    gateway_cooldown,
    combination,
    relation,
    concurrency,
    concurrency_groups,
    output_text,
    output_json,
    output_unicode,
    output_paths,
    output_length,
    output_concurrency,
    output_vectors,
    output_scores,
    media_images,
    media_failures,
    media_audio,
    drift,
    drift_gateway,
    own_requests,
    expect,
    client,
)

CHECKS = tuple(value for module in _FAMILY_MODULES for value in vars(module).values() if isinstance(value, Check))


def find_check(check_id: str) -> Check:
    found = checks_named(check_id)
    if "." not in check_id:
        raise InputError(f"{check_id!r} is a family", f"Name one of its checks, such as {found[0].id}.")
    return found[0]


def checks_named(name: str) -> list[Check]:
    """By id or by family."""
    found = [check for check in CHECKS if name.strip().lower() in (check.id, check.family)]
    if not found:
        hint = did_you_mean(name.lower(), [*(check.id for check in CHECKS), *FAMILIES])
        raise InputError(f"unknown check {name!r}", hint or "See `infercheck checks`.")
    return found


def names_left(only: Sequence[str], skip: Sequence[str]) -> tuple[str, ...]:
    """The names under --only that --skip does not take back."""
    skipped = {check.id for name in skip for check in checks_named(name)}
    return tuple(name.strip().lower() for name in only if any(each.id not in skipped for each in checks_named(name)))


def select_checks(
    level: Level, only: Sequence[str] = (), skip: Sequence[str] = (), clients: Sequence[str] = ()
) -> tuple[Check, ...]:
    """Naming clients selects their own checks at any level, and of the others only those that bear on them."""
    wanted = {check.id for name in only for check in checks_named(name)}
    wanted = wanted or {check.id for check in CHECKS if not clients or bears_on(check, clients)}
    wanted -= {check.id for name in skip for check in checks_named(name)}
    chosen = tuple(each for each in CHECKS if each.id in wanted and LEVELS.index(each.level) <= LEVELS.index(level))
    if clients:
        own = [check for check in checks_named("client") if not any(check in checks_named(name) for name in skip)]
        chosen = tuple(dict.fromkeys((*chosen, *own)))
    if not chosen:
        hint = "They need a higher --level." if wanted else "Loosen --only or --skip."
        raise InputError("no check is selected", hint)
    return chosen


def skips_family(skip: Sequence[str], family: str) -> bool:
    skipped = {check.id for name in skip for check in checks_named(name)}
    return all(check.id in skipped for check in CHECKS if check.family == family)
