"""The probe's --config file: targets, expected answers and waivers."""

from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from infercheck.errors import InputError
from infercheck.inputs.body_template import TemplateSettings
from infercheck.inputs.tables import parse_day
from infercheck.inputs.yaml_file import InputFile, Section
from infercheck.probe.expectation import Expectation, ProtocolName
from infercheck.probe.profiles.profile import client_names
from infercheck.probe.registry import find_check


def _check_id(check: str) -> str:
    try:
        return find_check(check).id
    except InputError as error:
        raise ValueError(error.with_hint) from None


def _listed(typed: Any) -> Any:
    return typed.split(",") if isinstance(typed, str) else typed


def _client_names(typed: list[str]) -> list[str]:
    try:
        return list(client_names(typed))
    except InputError as error:
        raise ValueError(error.with_hint) from None


class TargetConfig(Section):
    url: str = Field(description="The server, as you would type it.")
    api_key: str | None = Field(default=None, description="For this URL only. Write it as ${VARIABLE}.")
    forbidden_key: str | None = Field(default=None, description="A valid key that must not be let in.")
    headers: dict[str, str] = Field(default={}, description="Headers to send with every request.")
    models: list[str] = Field(default=[], description="The models to probe, as for --model.")
    input_file: InputFile | None = Field(default=None, description="A valid request, as for --input.")
    template: TemplateSettings | None = Field(default=None, description="How to ask a text model over http-json.")
    extra: dict[str, Any] = Field(default={}, description="Fields to add to every request, as for --extra.")


class Waiver(Section):
    check: Annotated[str, AfterValidator(_check_id)] = Field(
        description="The id of the check whose findings are accepted."
    )
    protocol: ProtocolName | None = Field(default=None, description="Only findings on this protocol.")
    model: str | None = Field(default=None, description="Only findings for this model.")
    route: str | None = Field(default=None, description="As the report shows it, with or without the method.")
    needs: list[str] | None = Field(
        default=None, description="Waives only the finding with exactly these `needs`, such as [stop, json-schema]."
    )
    reason: str = Field(min_length=1, description="Why it is accepted. Reports show this.")
    expires: Annotated[date, BeforeValidator(lambda typed: parse_day(str(typed)))] | None = Field(
        default=None, description="Its last day."
    )


class ProbeConfig(Section):
    targets: list[TargetConfig] = Field(default=[], description="Probed if the command line names no URL.")
    clients: Annotated[list[str], BeforeValidator(_listed), AfterValidator(_client_names)] = Field(
        default=[], description="Probe only as these clients, unless --client names others."
    )
    expect: list[Expectation] = Field(
        default=[], description="Requests of your own, with the answer or refusal they must get."
    )
    waivers: list[Waiver] = Field(default=[], description="Findings that are shown, but do not fail the run.")
