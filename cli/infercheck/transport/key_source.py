"""Reads an API key from a file or from a command's output."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

from infercheck.errors import InputError
from infercheck.inputs.secret_names import is_secret_header
from infercheck.inputs.text_file import read_text
from infercheck.results.redaction import MASK, excerpt, keep_secret

COMMAND_TIMEOUT_S = 30.0
_LONGEST_KEY = 16_384
_KEY = re.compile(r"(?:Bearer +)?(?!')([!#-~]+)", re.IGNORECASE)
_NAMED_KEY = re.compile(
    r"""(?:export +|set +|\$env:)?(?P<name>[A-Za-z_][\w.-]*) *= *(?P<quote>["']?)(?P<value>[^=\n].*?)(?P=quote)"""
)
"""A line of a .env file. The equals signs that pad base64 have nothing after them."""
_NAME_ALONE = re.compile(r"[A-Z_]*(KEY|TOKEN|SECRET)=")
_LIKE_A_KEY = re.compile(r"(?=[\w.~+=-]*\d)[\w.~+=-]{16,}")


@dataclass(frozen=True)
class KeyFile:
    path: Path
    flag = "--api-key-file"
    interval_s = 1.0
    """How often it is read when nothing says that the key is about to expire."""
    retry_s = 0.05

    @property
    def can_repeat(self) -> bool:
        """A pipe can be read only once."""
        return self.path.is_file()

    def read(self) -> str:
        # The name is not shown, since a key that was given to the wrong flag would stand in its place.
        try:
            text = read_text(self.path, 1)
        except InputError as error:
            raise InputError(error.message.replace(str(self.path), f"the file of {self.flag}", 1)) from None
        return _only_key(text, f"the file of {self.flag} holds")


@dataclass(frozen=True)
class KeyCommand:
    """The command is never shown, since it may hold a secret of its own."""

    command: str = field(repr=False)
    flag = "--api-key-command"
    interval_s = 60.0
    retry_s = 1.0
    can_repeat = True

    def read(self) -> str:
        # With pipes, a helper that the command leaves running would hold the output open.
        with TemporaryFile() as output, TemporaryFile() as errors:
            process = subprocess.Popen(
                self.command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
            )
            try:
                status = process.wait(COMMAND_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                hint = "It cannot ask questions, so log in first."
                raise InputError(f"{self.flag} did not end within {COMMAND_TIMEOUT_S:g} s", hint) from None
            finally:
                if process.poll() is None:
                    with suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            output.seek(0)
            errors.seek(0)
            printed, complaint = (each.read(2 * _LONGEST_KEY).decode(errors="replace") for each in (output, errors))
        if status:
            for word in printed.split():
                complaint = complaint.replace(word, MASK) if len(word) >= 8 else complaint
            said = excerpt(_LIKE_A_KEY.sub(MASK, complaint.strip().rpartition("\n")[2]), 200)
            message = f"{self.flag} ended with status {status}" + (f" ({said})" if said else "")
            raise InputError(message, "Run the command by hand. It must print the key and nothing else.")
        return _only_key(printed, f"{self.flag} printed")


KeySource = KeyFile | KeyCommand


def _only_key(text: str, subject: str) -> str:
    text = text.strip()
    if not text:
        raise InputError(f"{subject} no key")
    if len(text) > _LONGEST_KEY:
        raise InputError(f"{subject} more than the limit of {_LONGEST_KEY:,} characters")
    if named := _NAMED_KEY.fullmatch(text):
        name, text = named["name"], named["value"].strip()
        if not (is_secret_header(name) or (name.isupper() and "_" in name)):
            hint = "Keep only the key there, or name it as in API_KEY=value. If all of it is the key, use --api-key."
            raise InputError(f"{subject} NAME=value, with a name that does not say that it is a key", hint)
    elif _NAME_ALONE.fullmatch(text):
        raise InputError(f"{subject} a name, and no key after it")
    if not (match := _KEY.fullmatch(text)):
        hint = "The key must stand alone on one line, without quotes, spaces or JSON around it."
        raise InputError(f"{subject} something other than one key", hint)
    keep_secret(match[1])
    return match[1]
