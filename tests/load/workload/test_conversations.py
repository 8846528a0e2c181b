import pytest

from infercheck.protocols.core.reply import Reply


@pytest.mark.parametrize(
    ("text", "reasoning", "kept"),
    [
        ("Blue.", "a thought", "Blue."),
        (None, "a thought", "(no answer)"),
        ("<think>a thought</think>Blue.", None, "Blue."),
        ("<think>a thought", None, "(no answer)"),
    ],
)
def test_reasoning_is_never_replayed_as_the_answer(prepared, text, reasoning, kept):
    reply = Reply()
    reply.add_output(0.0, text, reasoning)
    following = prepared("workload: {turns: 2}").calls(1)[0].follow_up(reply)
    assert following.request.body["messages"][1] == {"role": "assistant", "content": kept}
