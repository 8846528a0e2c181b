"""Where a scenario's requests go."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from infercheck.errors import InputError
from infercheck.inputs.body_template import TemplateSettings
from infercheck.inputs.traffic.samples import sample_in
from infercheck.inputs.yaml_file import InputFile, Section
from infercheck.protocols.core.own_text import OwnText
from infercheck.protocols.registry import PROTOCOL_NAMES, protocols_named
from infercheck.transport.endpoint import Endpoint, Tls
from infercheck.transport.renewed_key import ChangingKey


def _usable_url(url: str) -> str:
    try:
        Endpoint.parse(url)
    except InputError as error:
        # Its own message would quote the text, and a key on the next line, wrongly indented, becomes part of that.
        raise ValueError(f"not a usable URL. {error.hint}") from None
    return url.strip()


Url = Annotated[str, AfterValidator(_usable_url)]


def _one_model(value: Any) -> Any:
    """The scenario has already turned a list that it can use into a mix."""
    if isinstance(value, list):
        raise ValueError("a list must name different models, and cannot be combined with mix; there, use an entry each")
    return value


class TargetSettings(Section):
    url: Url | None = Field(default=None, description="The server, as you would type it: localhost:8000, grpc://...")
    protocol: str | None = Field(
        default=None, description="The wire protocol. It is discovered if left out.", examples=list(PROTOCOL_NAMES)
    )
    variant: str | None = Field(default=None, description="A dialect or task of the protocol; discovered if left out.")
    model: Annotated[str, BeforeValidator(_one_model, json_schema_input_type=str | list[str])] | None = Field(
        default=None, description="The model to ask for, or a list to spread traffic over. Discovered if left out."
    )
    context_tokens: int | None = Field(
        default=None, ge=2, description="The context limit, if the server states none or a wrong one."
    )
    input_file: InputFile | None = Field(
        default=None,
        description="A valid tensor or http-json request, as JSON. For any other model it is the workload's file.",
    )
    template: TemplateSettings | None = Field(default=None, description="How to ask a text model over http-json.")
    api_key: str | None = Field(
        default=None, repr=False, description="The API key, best written as ${VAR}. It is never saved."
    )
    headers: dict[str, str] = Field(default={}, repr=False, description="Headers to send with every request.")
    ca_bundle: InputFile | None = Field(default=None, description="Certificates to trust, as PEM.")
    client_cert: InputFile | None = Field(default=None, description="A client certificate, as PEM.")
    client_key: InputFile | None = Field(default=None, description="The client certificate's key, as PEM.")
    insecure: bool = Field(default=False, description="Do not verify the server's certificate.")

    @field_validator("protocol", "variant")
    @classmethod
    def _in_catalogue(cls, name: str, info: ValidationInfo) -> str:
        try:
            if info.field_name == "protocol":
                return protocols_named(name)[0].name
            if info.data.get("protocol"):
                protocols_named(info.data["protocol"], name)
        except InputError as error:
            raise ValueError(error.with_hint) from None
        return name

    @property
    def sample(self) -> Any:
        return sample_in(self.input_file) if self.input_file else None

    @property
    def own_texts(self) -> tuple[OwnText, ...]:
        return (OwnText.of_sample(self.sample, self.input_file),) if self.input_file else ()

    def endpoint(
        self,
        api_key: str | ChangingKey | None = None,
        headers: Mapping[str, str] | None = None,
        tls: Tls | None = None,
        timeout_s: float = 30.0,
    ) -> Endpoint:
        """The arguments are flags, which apply to every target. The target's own settings take precedence."""
        tls = tls or Tls()
        own_tls = Tls(
            self.ca_bundle or tls.ca_bundle,
            self.client_cert or tls.client_cert,
            self.client_key or tls.client_key,
            self.insecure or tls.insecure,
        )
        all_headers = {**(headers or {}), **self.headers}
        return Endpoint.parse(self.url or "", self.api_key or api_key, all_headers, own_tls, timeout_s)


TargetSettingsOrUrl = Annotated[
    TargetSettings,
    BeforeValidator(
        lambda value: {"url": value} if isinstance(value, str) else value, json_schema_input_type=TargetSettings | str
    ),
]
