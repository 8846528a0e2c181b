"""`probe`."""

import random
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from infercheck.api import arguments
from infercheck.api.arguments import Extra, Headers, Names, PathLike, Time
from infercheck.api.boundary import api_call
from infercheck.api.comparing import read_baseline
from infercheck.api.out_folder import OutFolder
from infercheck.api.reference import checked_limit, open_live_reference, read_saved_reference
from infercheck.errors import InputError
from infercheck.results.events import Listener

if TYPE_CHECKING:
    from infercheck.probe.config import ProbeConfig
    from infercheck.protocols.core.protocol import Protocol
    from infercheck.results.probe import Level, ProbeResult

_DEFAULT_TIMEOUT_S = 30.0


def probe(
    url: Names = None,
    *,
    targets: PathLike | None = None,
    model: Names = None,
    all_models: bool = False,
    protocol: Names = None,
    client: Names = None,
    level: "Level" = "standard",
    only: Names = None,
    skip: Names = None,
    input: PathLike | None = None,
    column: Mapping[str, str] | Names = None,
    extra: Extra = None,
    config: PathLike | Mapping[str, Any] | None = None,
    budget: Time | None = None,
    prompt_budget: int | None = None,
    long_stream: Time | None = None,
    explore: Time | None = None,
    seed: int | None = None,
    forbidden_key: str | None = None,
    fail_on: Literal["error", "warning"] = "error",
    require: Names = None,
    reference: "ProbeResult | PathLike | None" = None,
    reference_key: str | None = None,
    reference_model: str | None = None,
    drift_limit: float | None = None,
    api_key: str | None = None,
    api_key_file: PathLike | None = None,
    api_key_command: str | None = None,
    header: Headers = None,
    timeout: Time | None = None,
    wait: Time | None = None,
    ca_bundle: PathLike | None = None,
    client_cert: PathLike | None = None,
    client_key: PathLike | None = None,
    insecure: bool = False,
    baseline: "ProbeResult | PathLike | None" = None,
    out: PathLike | None = None,
    save_replies: bool = False,
    progress: Listener | None = None,
) -> "ProbeResult":
    """Probes one URL or a list of them, and returns what is misconfigured.

    Each keyword is the flag of `infercheck probe` with that name. A flag that can be repeated takes one value or a
    list, and `config` also takes a dictionary. `progress` is called with each `Event`.
    """
    with (
        api_call(progress) as emit,
        OutFolder(out) as folder,
        arguments.key_for_run(api_key, api_key_file, api_key_command) as key,
    ):
        from infercheck.inputs.target_list import read_target_list
        from infercheck.probe import runner
        from infercheck.probe.detection import own_request
        from infercheck.probe.fleet import LISTED_AT_ONCE
        from infercheck.probe.profiles.profile import client_names, protocols_of
        from infercheck.probe.registry import names_left, select_checks, skips_family
        from infercheck.probe.settings import DEFAULT_PROMPT_BUDGET, Settings
        from infercheck.probe.targets import TargetDefaults, gather_targets
        from infercheck.probe.token_budget import TokenBudget
        from infercheck.results.compare import against_baseline
        from infercheck.results.probe import LEVELS, ProbeResult
        from infercheck.transport.endpoint import Tls

        earlier = read_baseline(baseline, ProbeResult)
        saved = read_saved_reference(reference, reference_model)
        folder.set_earlier_run_aside()
        written = _read_config(config)
        defaults = TargetDefaults(
            api_key=key,
            forbidden_key=arguments.key(forbidden_key, "INFERCHECK_FORBIDDEN_KEY"),
            headers=arguments.headers(header),
            tls=Tls(arguments.path(ca_bundle), arguments.path(client_cert), arguments.path(client_key), insecure),
            timeout_s=arguments.seconds("timeout", timeout) or _DEFAULT_TIMEOUT_S,
            models=arguments.listed(model),
            input_file=arguments.path(input),
            columns=arguments.columns(column),
            extra=arguments.extra(extra),
            save_replies=save_replies,
        )
        listed = [] if targets is None else read_target_list(Path(targets))
        probed = gather_targets(arguments.listed(url), written, defaults, listed, waits=wait is not None)
        required = _protocol_names(require)
        clients = client_names(arguments.names(client) or written.clients)
        token_budget = DEFAULT_PROMPT_BUDGET if prompt_budget is None else prompt_budget
        settings = Settings(
            level=arguments.choice("level", level, LEVELS),
            only=names_left(arguments.names(only), arguments.names(skip)),
            named_protocols=_protocol_names(protocol),
            protocols=_protocols_to_try(protocols_of(clients, _protocol_names(protocol)), required, written),
            clients=clients,
            required=required,
            all_models=all_models,
            prompt_budget=arguments.whole_number("--prompt-budget", token_budget),
            tokens=TokenBudget.allowing(prompt_budget, arguments.seconds("explore", explore)),
            save_replies=save_replies,
            skips_context=skips_family(arguments.names(skip), "context"),
            long_stream_s=arguments.seconds("long_stream", long_stream),
            explore_s=arguments.seconds("explore", explore),
            seed=_seed(seed, explore, level),
            budget_s=arguments.seconds("budget", budget),
            wait_s=arguments.seconds("wait", wait),
            targets_at_once=LISTED_AT_ONCE if listed else 1,
            baseline=earlier,
            drift_limit=checked_limit(drift_limit),
            save_body=folder.save_body if folder.path else None,
        )
        checks = select_checks(settings.level, arguments.names(only), arguments.names(skip), clients)
        fail_on = "warning" if arguments.choice("fail_on", fail_on, ("error", "warning")) == "warning" else "error"
        if reference is not None and not any(check.family == "drift" for check in checks):
            raise InputError("--reference is given, but no `drift` check is selected", "Loosen --only or --skip.")
        trusted = saved or open_live_reference(
            reference,
            reference_key,
            reference_model,
            defaults.tls,
            defaults.timeout_s,
            own_request(probed[0], settings),
        )
        settings = replace(settings, reference=trusted)

        def compared(result: ProbeResult) -> ProbeResult:
            return against_baseline(earlier, result) if earlier else result

        save_partial = (lambda partial: folder.save_partial(compared(partial))) if folder.path else None
        result = runner.probe(probed, settings, checks, written.waivers, fail_on, emit, save_partial)
        return folder.deliver(compared(result))


def _seed(seed: int | None, explore: Time | None, level: str) -> int:
    if explore is None and seed is not None:
        raise InputError("--seed has no effect without --explore", "The other requests are the same in every run.")
    if explore is not None and level.lower() != "disruptive":
        raise InputError("--explore sends traffic that may crash the server", "Add --level disruptive to allow it.")
    return random.randrange(1_000_000) if seed is None else arguments.whole_number("--seed", seed)


def _read_config(config: PathLike | Mapping[str, Any] | None) -> "ProbeConfig":
    from infercheck.inputs.yaml_file import read_document
    from infercheck.probe.config import ProbeConfig

    return ProbeConfig() if config is None else read_document(config, ProbeConfig, "the config").value


def _protocol_names(typed: Names) -> tuple[str, ...]:
    from infercheck.protocols.registry import protocols_named

    return tuple(protocols_named(name)[0].name for name in arguments.names(typed))


def _protocols_to_try(
    chosen: tuple[str, ...], required: tuple[str, ...], config: "ProbeConfig"
) -> "tuple[Protocol, ...]":
    from infercheck.protocols.registry import PROTOCOLS

    needed = {*chosen, *required, *(each.protocol for each in config.expect)}
    return tuple(each for each in PROTOCOLS if each.name in needed) if chosen else PROTOCOLS
