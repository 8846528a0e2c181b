"""Finds what a server should have taken out of a reply: control tokens, reasoning tags, tool markup, later turns."""

import json
import re

from infercheck.answers.defects import Defect, DefectKind

# DeepSeek writes its tokens with a full-width bar, and with U+2581 for a space.
_BAR = "[|\uff5c]"

_REASONING_TAG = re.compile(
    r"</?(?:think|thinking|seed:think|mm:think)>|\[/?THINK\]|\u25c1/?think\u25b7"
    r"|<\|(?:begin_of_thought|end_of_thought|START_THINKING|END_THINKING)\|>"
    r"|<\|channel\|?>\s*(?:analysis|thought)"
    # This is gpt-oss's channel header after its special tokens have been dropped.
    r"|assistantfinal"
)
_TOOL_MARKUP = re.compile(
    r"</?(?:\w+:)?(?:tool_calls?|function_calls?|toolcall|TOOLCALL)>|<function[= ][^<>\n]{1,80}>|<invoke name="
    r"|\[TOOL_CALLS\]|\[TOOL_REQUEST\]|<\|python_(?:tag|start)\|>|<\|(?:START_ACTION|action_start)\|>"
    rf"|<{_BAR}tool[_\u2581]?call[\w\u2581]*{_BAR}?>|<arg_key>|\bfunctools\[|\bto=functions\.\w+|```tool_(?:code|call)"
    # DeepSeek's DSML tags, and Gemma 4's call without its special tokens.
    rf"|</?{_BAR}DSML{_BAR} ?\w+|(?<![\w-])call:(?=[\w.-]+\{{)"
)
_CONTROL_TOKEN = re.compile(
    rf"<{_BAR}[\w\u2581/.:-]{{1,40}}{_BAR}>|<\|\w{{1,20}}>|<\w{{1,20}}\|>"
    r"|</s>|<s>|<(?:bos|eos|pad|unk|eop|sop|start_of_turn|end_of_turn|unused\d+|extra_id_\d+|SPECIAL_\d+|seed:[be]os)>"
    r"|\[/?(?:INST|SYSTEM_PROMPT)\]|<</?SYS>>|\[(?:gMASK|PAD\d*|UNK|control_\d+)\]|\[\|\w{1,20}\|\]|\[UNK_BYTE_"
)
# Byte-level BPE writes a space as U+0120 and a line break as U+010A, and SentencePiece writes a space as U+2581.
# The first two are also Maltese capitals, so they count only where no word could begin.
_TOKENIZER_MARKS = re.compile(r"[a-z.,!?:][\u0120\u010a]|\u2581[^\W\d_]|<0x[0-9A-F]{2}>")
_NEXT_TURN = re.compile(
    r"(?:\n|(?<=[.!?]))(?:user|assistant|system)\n|\n(?:#{2,3} ?)?(?:User|USER|Human|Assistant|ASSISTANT):"
    r"|\n### (?:Instruction|Response):"
)

_PATTERNS = {
    DefectKind.REASONING_TAG: (_REASONING_TAG, "has the reasoning tag {} in its text"),
    DefectKind.TOOL_MARKUP: (_TOOL_MARKUP, "has the tool-call markup {} in its text"),
    DefectKind.CONTROL_TOKEN: (_CONTROL_TOKEN, "has the control token {} in its text"),
    DefectKind.TOKENIZER_MARKS: (_TOKENIZER_MARKS, "has undecoded tokenizer marks, as in {}"),
    DefectKind.NEXT_TURN: (_NEXT_TURN, "goes on past its own turn, with {}"),
}


def find_markers(text: str, prompt: str = "") -> list[Defect]:
    """Returns one defect for each kind of marker in the text. A marker that the prompt also has is not a leak."""
    return [defect for kind in _PATTERNS if (defect := find_marker(kind, text, prompt))]


def find_marker(kind: DefectKind, text: str, prompt: str = "") -> Defect | None:
    pattern, detail = _PATTERNS[kind]
    for match in pattern.finditer(text):
        if match[0] in prompt or (kind is DefectKind.CONTROL_TOKEN and _has_own_kind(text, match.start())):
            continue
        return Defect(kind, detail.format(json.dumps(match[0].strip(), ensure_ascii=False)))
    return None


def _has_own_kind(text: str, start: int) -> bool:
    return bool(_REASONING_TAG.match(text, start) or _TOOL_MARKUP.match(text, start))


def after_tool_markup(text: str) -> list[str]:
    """The text that follows each piece of tool-call markup, up to the next one."""
    return _TOOL_MARKUP.split(text)[1:]


def without_reasoning(text: str) -> str:
    """The answer in a text that has its reasoning inline. It is empty if the reasoning has not ended."""
    tags = list(_REASONING_TAG.finditer(text))
    if not tags:
        return text
    closes = re.search(r"/|end_|END_|final", tags[-1][0])
    return text[tags[-1].end() :] if closes else text[: tags[-1].start()]
