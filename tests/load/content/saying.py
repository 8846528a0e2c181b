"""A fault for the mock that changes only what a chat reply says."""

from tests.mock import edit_events, on


def says(text_for):
    """`text_for(request)` gives the text of a streamed reply, or None to leave the reply alone."""

    @on("/chat/completions")
    def fault(request, answer):
        response = answer(request)
        said = []

        def edit(event):
            for delta in (choice["delta"] for choice in event.get("choices", ()) if choice["delta"].get("content")):
                said.append(said[0] if said else text_for(request))
                if said[0] is not None:
                    delta["content"] = said[0] if len(said) == 1 else ""

        return edit_events(response, edit)

    return fault
