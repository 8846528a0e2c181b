"""The images of a workload: synthetic ones that all differ, or the user's files.

Encoding an image takes longer than the generator can spare for a request. So one picture is encoded once, and each
request changes a few bytes of the file in a way that changes its pixels. Caches that hash either then miss.
"""

import io
import random
import struct
import zlib
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from infercheck.errors import InputError
from infercheck.inputs.media_files import read_media
from infercheck.load.scenario.media import Images
from infercheck.protocols.core.conversation import Image

if TYPE_CHECKING:
    import PIL.Image

_UNIQUE_BYTES = 24
_JPEG_QUANTIZATION_TABLE = b"\xff\xdb\x00\x43\x00"
_FILE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")


class ImageSource:
    def __init__(self, settings: Images, identity: str) -> None:
        self._count, self._identity = settings.count, identity
        self._files = [_read_image(file) for file in settings.files]
        if not self._files:
            picture = _picture(settings.width_and_height, identity)
            self._synthetic = _UniqueJpeg(picture) if settings.format == "jpeg" else _UniquePng(picture)

    def images(self, stage: int, number: int) -> tuple[Image, ...]:
        numbers = range(number * self._count, (number + 1) * self._count)
        if self._files:
            return tuple(self._files[each % len(self._files)] for each in numbers)
        keys = (f"{self._identity} {stage} {each}".encode() for each in numbers)
        return tuple(self._synthetic.varied(blake2b(key, digest_size=_UNIQUE_BYTES).digest()) for key in keys)


def _picture(size: tuple[int, int], identity: str) -> "PIL.Image.Image":
    """Smooth shapes under fine grain, which compress about as a photograph does."""
    import PIL.Image

    noise = random.Random(identity).randbytes
    shapes = PIL.Image.frombytes("RGB", (12, 12), noise(12 * 12 * 3)).resize(size, PIL.Image.Resampling.BICUBIC)
    grain = PIL.Image.frombytes("L", size, noise(size[0] * size[1])).convert("RGB")
    return PIL.Image.blend(shapes, grain, 0.08)


class _UniqueJpeg:
    """Varies the quantization table, by which a decoder multiplies every block of the picture."""

    def __init__(self, picture: "PIL.Image.Image") -> None:
        file = io.BytesIO()
        picture.save(file, "jpeg", quality=85)
        head, marker, rest = file.getvalue().partition(_JPEG_QUANTIZATION_TABLE)
        self._head, self._steps, self._tail = head + marker, rest[:_UNIQUE_BYTES], rest[_UNIQUE_BYTES:]

    def varied(self, unique: bytes) -> Image:
        steps = bytes(step + byte % 4 for step, byte in zip(self._steps, unique, strict=True))
        return Image.of(self._head + steps + self._tail, "image/jpeg")


class _UniquePng:
    """Varies the first pixels, which are stored uncompressed in front of the compressed rest."""

    def __init__(self, picture: "PIL.Image.Image") -> None:
        pixels, row_bytes = picture.tobytes(), 3 * picture.width
        # Each row begins with its filter type, and 0 means none.
        rows = b"".join(b"\0" + pixels[start : start + row_bytes] for start in range(0, len(pixels), row_bytes))
        self._rest = rows[1 + _UNIQUE_BYTES :]
        self._head = b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", struct.pack(">IIBBBBB", *picture.size, 8, 2, 0, 0, 0))
        self._compressed_rest = _chunk(b"IDAT", zlib.compress(self._rest, 1, wbits=-15))

    def varied(self, unique: bytes) -> Image:
        start = b"\0" + unique
        stored_block = b"\x78\x01\0" + struct.pack("<HH", len(start), len(start) ^ 0xFFFF) + start
        checksum = struct.pack(">I", zlib.adler32(self._rest, zlib.adler32(start)))
        chunks = (_chunk(b"IDAT", stored_block), self._compressed_rest, _chunk(b"IDAT", checksum), _chunk(b"IEND", b""))
        return Image.of(b"".join((self._head, *chunks)))


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def _read_image(file: Path) -> Image:
    """A corrupt file is refused here, or the server would be blamed for refusing it."""
    import PIL.Image

    data = read_media(file)
    try:
        with PIL.Image.open(io.BytesIO(data), formats=_FILE_FORMATS) as image:
            # Cameras write JPEG files with further pictures in them, which Pillow calls MPO.
            kind = "jpeg" if image.format == "MPO" else str(image.format).lower()
            image.draft(None, (1, 1))
            image.load()
    except PIL.UnidentifiedImageError:
        raise InputError(f"{file} is not a JPEG, PNG, WebP or GIF image", "Convert it, or remove it.") from None
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise InputError(f"{file} cannot be decoded: {error}", "Repair it, or remove it.") from None
    return Image.of(data, f"image/{kind}")
