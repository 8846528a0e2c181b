"""Why a generation ended, in the words that TGIS and Caikit share."""

from infercheck.protocols.core.reply import Reply

_NAMES = (
    "NOT_FINISHED",
    "MAX_TOKENS",
    "EOS_TOKEN",
    "CANCELLED",
    "TIME_LIMIT",
    "STOP_SEQUENCE",
    "TOKEN_LIMIT",
    "ERROR",
)


def take_stop_reason(reason: str | int | None, reply: Reply) -> None:
    name = _NAMES[reason] if isinstance(reason, int) and 0 <= reason < len(_NAMES) else reason
    if name in ("ERROR", "CANCELLED"):
        reply.add_error(f"generation ended with the reason {name}", "a finish reason")
    elif name and name != "NOT_FINISHED":
        reply.add_finish(str(name))
        reply.ended = True
