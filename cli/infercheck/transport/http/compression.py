"""Decompresses a response body as it arrives. The probe and load share it, so they read the same bytes."""

import zlib
from collections.abc import Iterator, Mapping

_PIECE_BYTES = 64 << 10
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class UndecodableBody(Exception):
    pass


class Decompressor:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._stream: zlib._Decompress | None = None

    def decompress(self, data: bytes) -> Iterator[bytes]:
        """Yields small pieces, so that the caller can stop at its size limit or deadline."""
        if self._encoding not in ("gzip", "x-gzip", "deflate"):
            raise UndecodableBody(f"the body has the content encoding {self._encoding}, which was not asked for")
        while data:
            # A gzip body may hold several members, one after another.
            if self._stream is None or self._stream.eof:
                # HTTP's deflate has a zlib header, but some servers leave it out, and clients accept that.
                headerless = self._encoding == "deflate" and data[0] & 0x0F != zlib.DEFLATED
                self._stream = zlib.decompressobj(-zlib.MAX_WBITS if headerless else _GZIP_OR_ZLIB)
            try:
                while plain := self._stream.decompress(data, _PIECE_BYTES):
                    yield plain
                    if self._stream.eof:
                        break
                    data = self._stream.unconsumed_tail
            except zlib.error:
                raise UndecodableBody(f"the body is not valid {self._encoding} data") from None
            data = self._stream.unused_data


def decompressor_for(headers: Mapping[str, str]) -> Decompressor | None:
    """Returns None for a plain body. Like other clients, this ignores a value that names no compression."""
    encoding = headers.get("content-encoding", "").strip().lower()
    return Decompressor(encoding) if encoding in ("gzip", "x-gzip", "deflate", "br", "zstd", "compress") else None
