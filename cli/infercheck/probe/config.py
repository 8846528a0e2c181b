"""The probe's --config file: targets, expected answers and waivers."""

from datetime import date
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from infercheck.errors import InputError
from infercheck.inputs.body_template import TemplateSettings
from infercheck.inputs.tables import parse_day
from infercheck.inputs.yaml_file import InputFile, Section
from infercheck.probe.expectation import Expectation, ProtocolName
from infercheck.probe.registry import find_check


def _check_id(check: str) -> str:
    try:
        return find_check(check).id
    except InputError as error:
        raise ValueError(error.with_hint) from None


class TargetConfig(Section):
    url: str
    api_key: str | None = Field(default=None, description="For this URL only. Write it as ${VARIABLE}.")
    forbidden_key: str | None = Field(default=None, description="A valid key that must not be let in.")
    headers: dict[str, str] = {}
    models: list[str] = []
    input_file: InputFile | None = Field(default=None, description="A valid request, as for --input.")
    template: TemplateSettings | None = Field(default=None, description="How to ask a text model over http-json.")
    extra: dict[str, Any] = Field(default={}, description="Fields to add to every request, as for --extra.")


class Waiver(Section):
    check: Annotated[str, AfterValidator(_check_id)]
    protocol: ProtocolName | None = None
    model: str | None = None
    route: str | None = Field(default=None, description="As the report shows it, with or without the method.")
    reason: str = Field(min_length=1)
    expires: Annotated[date, BeforeValidator(lambda typed: parse_day(str(typed)))] | None = Field(
        default=None, description="Its last day."
    )


class ProbeConfig(Section):
    targets: list[TargetConfig] = Field(default=[], description="Probed if the command line names no URL.")
    expect: list[Expectation] = []
    waivers: list[Waiver] = []
