import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")

# A signal that another thread takes leaves the main one asleep, as does one that lands just before it blocks.
UNNOTICED_SIGNALS = """
import signal, socket, threading
from infercheck.commands import signals

signals.install()
silent, peer = socket.socketpair()
for _ in range(2):
    try:
        threading.Timer(0.1, signal.raise_signal, [signal.{name}]).start()
        {wait}
    except KeyboardInterrupt:
        pass
signals.leave(0)
"""


@pytest.mark.parametrize(
    ("name", "wait", "code"), [("SIGINT", "threading.Event().wait()", 130), ("SIGTERM", "silent.recv(1)", 143)]
)
def test_a_signal_ends_a_wait_that_it_did_not_interrupt(name, wait, code):
    script = UNNOTICED_SIGNALS.format(name=name, wait=wait)
    assert subprocess.run([sys.executable, "-c", script], timeout=20, check=False).returncode == code
