"""Each model family's markup, and the flags with which its makers say to serve it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

THOUGHT = "This looks simple, so I will think it over briefly and then give what was asked for."


def as_json(value):
    return json.dumps(value, ensure_ascii=False)


def _as_text(value):
    return value if isinstance(value, str) else as_json(value)


def _hermes_calls(calls):
    return "\n".join(f"<tool_call>\n{as_json({'name': name, 'arguments': args})}\n</tool_call>" for name, args in calls)


def _qwen_xml_calls(calls):
    def call(name, args):
        parameters = "".join(f"<parameter={key}>\n{_as_text(value)}\n</parameter>\n" for key, value in args.items())
        return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"

    return "\n".join(call(*each) for each in calls)


def _llama_call(calls):
    name, args = calls[0]
    return as_json({"name": name, "parameters": args})


def _llama_tagged_call(calls):
    name, args = calls[0]
    return "<|python_tag|>" + as_json({"name": name, "arguments": args})


def _gemma_value(value):
    if isinstance(value, str):
        return f'<|"|>{value}<|"|>'
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma_value(each)}" for key, each in sorted(value.items())) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_gemma_value, value)) + "]"
    return as_json(value)


def _gemma_calls(calls):
    return "".join(f"<|tool_call>call:{name}{_gemma_value(args)}<tool_call|>" for name, args in calls)


def _mistral_list_calls(calls):
    return "[TOOL_CALLS]" + as_json([{"name": name, "arguments": args} for name, args in calls])


def _mistral_calls(calls):
    return "".join(f"[TOOL_CALLS]{name}[ARGS]{as_json(args)}" for name, args in calls)


def _dsml(tag, attributes, inside):
    return f"<{_DSML}{tag}{attributes}>{inside}</{_DSML}{tag}>"


def _deepseek_calls(block):
    def call(name, args):
        parameters = (
            _dsml("parameter", f' name="{key}" string="{as_json(isinstance(value, str))}"', _as_text(value))
            for key, value in args.items()
        )
        return _dsml("invoke", f' name="{name}"', "\n" + "\n".join(parameters) + "\n") + "\n"

    return lambda calls: "\n\n" + _dsml(block, "", "\n" + "".join(call(*each) for each in calls))


def _harmony_call(calls):
    name, args = calls[0]
    return f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{as_json(args)}"


def _think_unless_closed(prompt):
    if prompt.rstrip().endswith("</think>"):
        return ""
    return ("" if prompt.rstrip().endswith("<think>") else "<think>\n") + f"{THOUGHT}\n</think>\n\n"


def _think_if_opened(prompt):
    return f"{THOUGHT}</think>" if prompt.rstrip().endswith("<think>") else ""


def _think_as_gemma(prompt):
    if "<|think|>" not in prompt:
        return ""
    return ("" if prompt.endswith("<|channel>thought\n") else "<|channel>thought\n") + f"{THOUGHT}\n<channel|>"


@dataclass(frozen=True)
class Family:
    model: str
    turns: dict[str, str]
    """For each role, a pattern for what begins its turn."""
    end: str
    template: str | None = None
    """A file of trl's. None where the server has an encoder of its own."""
    write_calls: Callable[[list], str] | None = None
    write_forced_calls: Callable[[list], str] | None = None
    """Another spelling, which a server's grammar insists on."""
    end_of_calls: str | None = None
    think: Callable[[str], str] = lambda prompt: ""
    """What the model writes before its answer, given the prompt."""
    answer_starts: tuple[str, ...] = ("",)
    begin: str | None = None
    special_tokens: tuple[str, ...] = ()
    plain_tokens: tuple[str, ...] = ()
    """Single tokens that a detokenizer does not hide."""
    vocabulary: str = "smollm2"
    """`smollm2`, `harmony`, or a version of Mistral's tekken such as `v3`."""
    config: dict = field(default_factory=dict)
    vllm: str | None = None
    sglang: str | None = None
    """The server's flags. None if the lab does not run this family on it."""

    @property
    def stops(self):
        return list(dict.fromkeys([self.end, self.end_of_calls or self.end]))


_BAR = "\N{FULLWIDTH VERTICAL LINE}"
_DSML = f"{_BAR}DSML{_BAR}"
_TOOLS = "--enable-auto-tool-choice --tool-call-parser"

_QWEN = Family(
    "Qwen/Qwen2.5-7B-Instruct",
    {
        "tool": r"(?:<\|im_start\|>user\n)?<tool_response>(?!</)",
        "system": r"<\|im_start\|>(?:system|developer)\n",
        "user": r"<\|im_start\|>user\n",
        "assistant": r"<\|im_start\|>assistant\n",
    },
    end="<|im_end|>",
    template="qwen2_5",
    write_calls=_hermes_calls,
    plain_tokens=("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"),
    vllm=f"{_TOOLS} hermes",
    sglang="--tool-call-parser qwen",
)
_DEEPSEEK = Family(
    "deepseek-ai/DeepSeek-V3.2",
    {
        "tool": rf"<result>|(?:<{_BAR}User{_BAR}>)?<tool_result>",
        "user": f"<{_BAR}User{_BAR}>",
        "assistant": f"<{_BAR}Assistant{_BAR}>|</function_results>",
    },
    end=f"<{_BAR}end▁of▁sentence{_BAR}>",
    begin=f"<{_BAR}begin▁of▁sentence{_BAR}>",
    write_calls=_deepseek_calls("function_calls"),
    think=_think_if_opened,
    plain_tokens=("<think>", "</think>", f"<{_BAR}User{_BAR}>", f"<{_BAR}Assistant{_BAR}>", _DSML),
    vllm=f"{_TOOLS} deepseek_v32 --reasoning-parser deepseek_v3 --tokenizer-mode deepseek_v32",
    sglang="--tool-call-parser deepseekv32 --reasoning-parser deepseek-v3",
)
_MISTRAL = Family(
    "mistralai/Devstral-Small-2-24B",
    {
        "tool": r"\[TOOL_RESULTS\]",
        "system": r"\[SYSTEM_PROMPT\]|\[AVAILABLE_TOOLS\]",
        "user": r"\[INST\]",
        "assistant": r"\[/INST\]|\[/TOOL_RESULTS\]",
    },
    end="</s>",
    write_calls=_mistral_calls,
    vocabulary="v13",
    vllm=f"{_TOOLS} mistral --tokenizer-mode mistral",
)

FAMILIES = {
    "qwen2.5": _QWEN,
    "qwen3": replace(
        _QWEN,
        model="Qwen/Qwen3-8B",
        template="qwen3",
        think=_think_unless_closed,
        # vLLM offers its decision routes by architecture.
        config={"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"},
        vllm=f"{_TOOLS} hermes --reasoning-parser qwen3",
        sglang="--tool-call-parser qwen --reasoning-parser qwen3",
    ),
    "qwen3.6": replace(
        _QWEN,
        model="Qwen/Qwen3.6-27B",
        template="qwen3_6_v2",
        write_calls=_qwen_xml_calls,
        think=_think_unless_closed,
        vllm=f"{_TOOLS} qwen3_coder --reasoning-parser qwen3",
        sglang="--tool-call-parser qwen3_coder --reasoning-parser qwen3",
    ),
    "llama3.1": Family(
        "meta-llama/Llama-3.1-8B-Instruct",
        {
            "tool": r"<\|start_header_id\|>ipython<\|end_header_id\|>",
            # The template puts the tools at the start of the first user turn.
            "user": r"<\|start_header_id\|>user<\|end_header_id\|>(?:\s*Given the following functions.*?\n}\n\n(?!{))?",
            "assistant": r"<\|start_header_id\|>assistant<\|end_header_id\|>",
        },
        end="<|eot_id|>",
        begin="<|begin_of_text|>",
        template="llama3_1",
        write_calls=_llama_call,
        write_forced_calls=_llama_tagged_call,
        special_tokens=("<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>", "<|eom_id|>"),
        vllm=f"{_TOOLS} llama3_json",
        sglang="--tool-call-parser llama3",
    ),
    "gemma4": Family(
        "google/gemma-4-31B-it",
        {
            "tool": r"<\|tool_response>",
            "system": r"<\|turn>(?:system|developer)\n",
            "user": r"<\|turn>user\n",
            "assistant": r"<\|turn>model\n|<tool_response\|>",
        },
        end="<turn|>",
        begin="<bos>",
        template="gemma4_v10",
        write_calls=_gemma_calls,
        end_of_calls="<|tool_response>",
        think=_think_as_gemma,
        special_tokens=(
            *("<|turn>", "<|tool>", "<tool|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>"),
            *('<|"|>', "<|channel>", "<channel|>", "<|think|>"),
        ),
        # SGLang keeps the reasoning markers in the text only for a model of this type.
        config={"model_type": "gemma4_text"},
        vllm=f"{_TOOLS} gemma4 --reasoning-parser gemma4",
        sglang="--tool-call-parser gemma4 --reasoning-parser gemma4",
    ),
    "devstral": _MISTRAL,
    "mistral-nemo": replace(
        _MISTRAL, model="mistralai/Mistral-Nemo-Instruct-2407", vocabulary="v3", write_calls=_mistral_list_calls
    ),
    "mistral-medium": replace(
        _MISTRAL,
        model="mistralai/Mistral-Medium-3.5-128B",
        vocabulary="smollm2",
        begin="<s>",
        template="mistral_medium_3_5_v2",
        special_tokens=(
            *("[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
            *("[TOOL_CALLS]", "[ARGS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[MODEL_SETTINGS]", "[/MODEL_SETTINGS]"),
        ),
        vllm=None,
        sglang="--tool-call-parser mistral",
    ),
    "deepseek-v3.2": _DEEPSEEK,
    "deepseek-v4": replace(
        _DEEPSEEK,
        model="deepseek-ai/DeepSeek-V4-Flash",
        write_calls=_deepseek_calls("tool_calls"),
        vllm=f"{_TOOLS} deepseek_v4 --reasoning-parser deepseek_v4 --tokenizer-mode deepseek_v4",
        sglang=None,
    ),
    "gpt-oss": Family(
        "openai/gpt-oss-20b",
        {
            "tool": r"<\|start\|>functions\.[^<]*(?:<\|channel\|>\w+)?",
            "system": r"<\|start\|>(?:system|developer)",
            "user": r"<\|start\|>user",
            "assistant": r"<\|start\|>assistant",
        },
        end="<|return|>",
        template="gptoss",
        write_calls=_harmony_call,
        end_of_calls="<|call|>",
        think=lambda prompt: f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant",
        answer_starts=("<|channel|>final<|message|>", "<|channel|>final <|constrain|>json<|message|>", ""),
        vocabulary="harmony",
        config={"architectures": ["GptOssForCausalLM"], "model_type": "gpt_oss"},
        vllm=f"{_TOOLS} openai",
        sglang="--tool-call-parser gpt-oss --reasoning-parser gpt-oss",
    ),
}
