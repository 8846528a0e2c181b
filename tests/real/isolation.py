"""A network namespace with only loopback, for other people's programs that might reach out or listen widely."""

import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import unittest
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.real.process import running, scratch_folder

_HAND_OUT_A_LISTENER = """
import socket
listener = socket.create_server(("127.0.0.1", 0))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


@contextmanager
def loopback_only():
    """Yields the words that run a command in a new network namespace, with an empty environment and a new home."""
    as_user = os.geteuid() != 0
    script = "ip link set lo up && echo $$ > pid.new && mv pid.new pid && exec sleep infinity"
    unshare = ["unshare", "--net", *["--map-root-user"] * as_user]
    if refusal := subprocess.run([*unshare, "true"], capture_output=True, text=True).stderr:
        raise unittest.SkipTest(f"This machine allows no network namespace: {refusal.strip()}")
    command = [*unshare, "sh", "-c", script]
    with scratch_folder() as folder, running(command, folder, (folder / "pid").exists):
        target = (folder / "pid").read_text().strip()
        enter = ("nsenter", "--target", target, "--net", *("--user", "--preserve-credentials") * as_user)
        yield (*enter, "env", "-i", f"HOME={folder}", f"PATH={os.defpath}")


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            other_end = {self.request: upstream, upstream: self.request}
            while True:
                for ready in select.select(list(other_end), [], [])[0]:
                    if not (data := ready.recv(65536)):
                        return
                    other_end[ready].sendall(data)


@contextmanager
def bridged(inside, url):
    """Yields a URL in the namespace that leads to the server at `url` outside it, and to nothing else.

    A socket stays in the namespace where it was made, so one that is made inside can be served from outside.
    """
    ours, theirs = socket.socketpair()
    with ours, theirs:
        subprocess.run([*inside, sys.executable, "-S", "-c", _HAND_OUT_A_LISTENER], stdin=theirs, check=True)
        _, (descriptor,), _, _ = socket.recv_fds(ours, 1, 1)
    with socketserver.ThreadingTCPServer(None, _Relay, bind_and_activate=False) as relay:
        relay.socket.close()
        relay.socket, relay.daemon_threads = socket.socket(fileno=descriptor), True
        relay.upstream = ("127.0.0.1", urlsplit(url).port)
        threading.Thread(target=relay.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.socket.getsockname()[1]}"
        finally:
            relay.shutdown()
