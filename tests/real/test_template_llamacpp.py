from tests.real import servers
from tests.real.install import APPS
from tests.real.reproducing import checks_of, errors, probe

ONLY_CHAT = ("--protocol", "openai-chat")


def test_the_models_own_template_earns_one_warning_for_having_no_tools(llamacpp_b9222):
    # The tools never reach the model, so no check of that family comes to a verdict.
    target = probe(llamacpp_b9222.url, only=("template", "tools"), exits=(3,))
    assert [(each["check"], each["severity"]) for each in target["findings"]] == [("template.no-tools", "warning")]


def test_a_template_that_keeps_only_the_last_message():
    with servers.llamacpp("b9222", "--chat-template-file", APPS / "last_message_only.jinja") as server:
        target = probe(server.url, *ONLY_CHAT, only=("template.lost-message",))
    assert checks_of(errors(target)) == {"template.lost-message"}
    assert {"the first user turn", "the previous assistant turn"} <= set(errors(target)[0]["cases"])
    assert "/apply-template" in errors(target)[0]["fix"]
