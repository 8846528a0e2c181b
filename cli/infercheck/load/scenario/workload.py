"""The `workload` section of a scenario: what the requests contain."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr

from infercheck.inputs.expected import Expect
from infercheck.inputs.quantities import Duration, Share
from infercheck.inputs.text_file import out_of_memory
from infercheck.inputs.traffic.contents import Contents
from infercheck.inputs.traffic.entry import MAX_TOKENS, Entry
from infercheck.inputs.traffic.reader import COLUMNS, Traffic, checked_columns
from infercheck.inputs.traffic.rows import FileFormat
from infercheck.inputs.validation_errors import ValidationIssue
from infercheck.inputs.yaml_file import InputFile, Section
from infercheck.load.scenario.lengths import Count, Length, Lengths, fixed
from infercheck.load.scenario.media import Audio, Images
from infercheck.load.scenario.tools import JsonSchema, ToolsOrDefinitions

DEFAULT_TOKENS = fixed(128)
MAX_BATCH = 10_000
MAX_TURNS = 1_000

Columns = Annotated[
    list[str],
    BeforeValidator(
        lambda value: value if isinstance(value, list) else [value], json_schema_input_type=str | list[str]
    ),
]

LogColumns = Annotated[
    dict[str, str],
    AfterValidator(checked_columns),
    Field(description=f"For a log of your own: JMESPath expressions for any of {', '.join(COLUMNS)}."),
]


class Prefix(Section):
    tokens: Count = Field(description="The length of the prefix, which is part of prompt_tokens.")
    hit_rate: Share = Field(default=1.0, description="The share of requests that begin with a shared prefix.")
    count: int = Field(default=1, ge=1, le=1_000_000, description="How many different prefixes there are.")


class Cancel(Section):
    share: Share = Field(description="The share of requests that the client abandons.")
    after: Duration = Field(
        default=1.0, description="Disconnect this long after sending, unless the request has ended."
    )


class WorkloadSettings(Section):
    prompt_tokens: Lengths | None = Field(
        default=None,
        description="The length of each prompt as the server counts it, with the chat template. Default: 128.",
    )
    output_tokens: Lengths | None = Field(
        default=None, description="The max_tokens of each answer. Default: what the file says, or 128."
    )
    stream: bool = Field(default=True, description="Stream the answer where the protocol can.")
    force_length: bool = Field(
        default=True,
        description="Ask for exactly output_tokens. Default: off with expect, tools or json_schema.",
    )
    prefix: Prefix | None = Field(
        default=None, description="Start prompts with shared text, so that they hit the prefix cache."
    )
    turns: Lengths | None = Field(
        default=None, description="The turns in each conversation. Default: what the file has, or 1."
    )
    file: InputFile | None = Field(
        default=None, description="Your own prompts or requests: text, CSV, JSON, Parquet, a log or curl commands."
    )
    file_format: FileFormat | None = Field(
        default=None, description="The file's format, if its extension is misleading."
    )
    column: Columns | None = Field(
        default=None, description="The file's column that holds the prompt, or a list of columns to join."
    )
    columns: LogColumns = {}
    shuffle: bool = Field(default=False, description="Send the file's rows in a random order, which the seed decides.")
    unique: bool = Field(default=False, description="Put 8 random words before the file's prompts, to miss the cache.")
    batch_size: int = Field(
        default=1, ge=1, le=MAX_BATCH, description="Texts to embed, or tensor rows, in each request."
    )
    documents: int = Field(default=8, ge=1, le=MAX_BATCH, description="Documents to rank in a request.")
    questions: int = Field(default=3, ge=1, le=MAX_BATCH, description="Questions in a decision request.")
    tools: ToolsOrDefinitions | None = Field(
        default=None, description="Offer tools. With several turns, each tool call is answered with a result."
    )
    json_schema: JsonSchema | None = Field(default=None, description="Ask for answers that fit this JSON Schema.")
    images: Images | None = Field(default=None, description="Send images with the first message of each conversation.")
    audio: Audio | None = Field(default=None, description="The recordings to transcribe. Default: a built-in one.")
    extra: dict[str, Any] = Field(default={}, description="Fields merged into every request body.")
    expect: Expect | None = Field(default=None, description="What every answer must be. Bare text means `contains`.")
    cancel: Cancel | None = Field(default=None, description="Abandon some requests, as impatient users do.")

    _datasets: dict[str, tuple[list[Entry], Contents]] = PrivateAttr(default_factory=dict)
    """Shared with the copies that the entries of a mix make, so that a scenario reads each file once."""

    def __getstate__(self) -> dict[Any, Any]:
        """Workers read the files themselves, which is quicker than sending the entries down a pipe."""
        return super().__getstate__() | {"__pydantic_private__": {"_datasets": {}}}

    @property
    def prompt_length(self) -> Length:
        return self.prompt_tokens or DEFAULT_TOKENS

    @property
    def output_length(self) -> Length:
        return self.output_tokens or DEFAULT_TOKENS

    @property
    def entries(self) -> list[Entry]:
        return self._dataset()[0] if self.file else []

    @property
    def contents(self) -> Contents:
        return self._dataset()[1]

    def _dataset(self) -> tuple[list[Entry], Contents]:
        assert self.file is not None
        key = repr((self.file, self.file_format, self.column, self.columns))
        if key not in self._datasets:
            traffic = Traffic(self.file, self.columns, prompt_columns=self.column or (), file_format=self.file_format)
            try:
                self._datasets[key] = traffic.held(), traffic.contents
            except MemoryError:
                raise out_of_memory(self.file) from None
        return self._datasets[key]

    @property
    def is_batch(self) -> bool:
        return bool(self.entries) and self.entries[0].is_batch

    @property
    def is_synthetic(self) -> bool:
        """Whether any prompt is made up: there is no file, or it has only the lengths of some requests."""
        return not self.file or not all(has_text for _, has_text in self.contents.routes)

    @property
    def forces_length(self) -> bool:
        """An answer that is forced to go on cannot meet `expect` or end as JSON, so there the default lets it end."""
        if "force_length" in self.model_fields_set:
            return self.force_length
        if self.tools or self.json_schema is not None:
            return False
        return not (self.expect or any(entry.expected for entry in self.entries))

    def conflicts(self, written: set[str]) -> Iterator[ValidationIssue]:
        """Finds keys that contradict each other. `written` has the section's own keys; inherited ones may go unused."""
        unused = ("prompt_tokens", "prefix") if self.file else ("file_format", "column", "shuffle", "unique")
        for key in written.intersection(unused):
            yield (key,), "has no effect on a file's prompts; remove it" if self.file else "has no effect without file"
        longest = self.prompt_length.highest
        if self.prefix and not self.file and self.prefix.tokens >= longest:
            yield (
                ("prefix", "tokens"),
                f"the prefix is part of the prompt, so it must be under prompt_tokens ({longest})",
            )
        if self.turns and self.turns.highest > MAX_TURNS:
            yield ("turns",), f"is over the limit of {MAX_TURNS:,}"
        for key in written.intersection(("batch_size", "documents")):
            if getattr(self, key) * longest > MAX_TOKENS:
                yield (key,), f"multiplied by prompt_tokens, this is over the limit of {MAX_TOKENS:,} tokens a request"
