"""The parts of a conversation that some models' own templates leave out, and the way round each."""

from infercheck.probe.cases.conversations import (
    DEVELOPER_MESSAGES,
    SCHEMA_DEFINITIONS,
    SECOND_PARALLEL_CALL,
    SECOND_SYSTEM_PART,
    SEVERAL_SYSTEM_MESSAGES,
    TEXT_BESIDE_A_CALL,
)
from infercheck.probe.check import Diagnosis
from infercheck.probe.hints import Hint

_NOT_ALL_INSTRUCTIONS = "The model answers without a part of its instructions, and the reply looks normal."
_FIRST_PART_ONLY = "Some models' templates, such as Gemma 3's, read only the first part of a system message."
_NO_DEVELOPER_ROLE = "Many models' templates have no `developer` role and skip such a message."

_SYSTEM_PARTS = Diagnosis(
    "Only the first text part of a system message reaches the model",
    _NOT_ALL_INSTRUCTIONS,
    f"{_FIRST_PART_ONLY} Have clients or a gateway join the parts, or serve a copy of the template that reads all.",
    hints=[Hint("vllm", f"{_FIRST_PART_ONLY} Join them with --chat-template-content-format string.")],
)
_SYSTEM_MESSAGES = Diagnosis(
    "Only one of several system messages reaches the model",
    _NOT_ALL_INSTRUCTIONS,
    "Some models' templates render one system message: Qwen3-VL's and gpt-oss's the first, DeepSeek-R1-Distill's the "
    "last. Have clients or a gateway merge them into one, or serve a copy of the template that renders them all.",
)
_DEVELOPER = Diagnosis(
    "A developer message never reaches the model",
    "Codex, and code that follows OpenAI's newer examples, put their instructions there, and the model lacks them.",
    f"{_NO_DEVELOPER_ROLE} Have clients or a gateway send it as `system`, or serve a copy of the template that treats "
    "the two roles alike.",
    hints=[
        Hint(
            "vllm",
            "DeepSeek V4's encoder drops a developer message before the last user turn on purpose, and no setting "
            "changes that: have clients or a gateway send it as `system`. For another model, check --chat-template.",
        ),
        Hint(
            "sglang",
            f"SGLang hands the role to the template as it is. {_NO_DEVELOPER_ROLE} Have clients or a gateway send it "
            "as `system`, or give --chat-template a copy of the template that treats the two roles alike.",
        ),
    ],
)
_DEFINITIONS = Diagnosis(
    "The `$defs` of a tool's schema never reach the model",
    "The model must guess the fields of a nested type, such as a pydantic model inside another.",
    "Some models' templates, such as gpt-oss's and Gemma 4's, write a schema in their own notation and leave `$defs` "
    "out. Have clients write each definition in place of its `$ref`.",
)
_ONE_CALL_A_TURN = Diagnosis(
    "Only the first of a turn's tool calls reaches the model",
    "The model gets a result for a call that it cannot see.",
    "The template of a model that makes one call at a time, such as gpt-oss, renders only one. Have clients that "
    "bring parallel calls from another model put each in a turn of its own, or use a template that renders them all.",
)
_TEXT_BESIDE_CALLS = Diagnosis(
    "The assistant's text beside a tool call never reaches the model",
    "The model cannot see what it told the user before the call. Agents work without it.",
    "Several models' templates leave this text out. If it matters, have clients send it as a turn of its own.",
)

KNOWN_LOSSES = {
    SECOND_SYSTEM_PART: _SYSTEM_PARTS,
    **dict.fromkeys(SEVERAL_SYSTEM_MESSAGES, _SYSTEM_MESSAGES),
    **dict.fromkeys(DEVELOPER_MESSAGES, _DEVELOPER),
    SCHEMA_DEFINITIONS: _DEFINITIONS,
    SECOND_PARALLEL_CALL: _ONE_CALL_A_TURN,
    TEXT_BESIDE_A_CALL: _TEXT_BESIDE_CALLS,
}
"""By place."""

REFUSED_BY_THE_TEMPLATE = Diagnosis(
    "The model's template refuses a conversation that other models take",
    "A client that sends it gets a 4xx. One that only sends back this model's own turns rarely does.",
    "Some models' templates and tokenizers refuse this on purpose: Mistral's up to v3 take no text beside a call, and "
    "Llama 3.1's no parallel calls. Read the server's message, and have the client or a gateway avoid that shape.",
    fixer="makers",
)
