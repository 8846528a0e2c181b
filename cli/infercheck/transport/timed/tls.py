"""TLS in memory, because an SSLSocket does its own reading and would hide the kernel's stamps."""

import ssl


class TlsSession:
    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self.incoming, self._outgoing, server_hostname=host)

    def handshake(self) -> tuple[bool, bytes]:
        try:
            self._session.do_handshake()
        except ssl.SSLWantReadError:
            return False, self._outgoing.read()
        return True, self._outgoing.read()

    def encrypt(self, data: bytes) -> bytes:
        self._session.write(data)
        return self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self.incoming.write(data)
        plain = b""
        try:
            while more := self._session.read(len(data)):
                plain += more
                # Asking until OpenSSL raises would cost an exception for each token.
                if len(more) < len(data) and not self.incoming.pending:
                    break
        except ssl.SSLWantReadError:
            pass
        return plain
