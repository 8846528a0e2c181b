"""The `images` and `audio` settings of a workload."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from infercheck.inputs.media_files import media_files
from infercheck.inputs.quantities import Duration
from infercheck.inputs.yaml_file import Section

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif")
_AUDIO_SUFFIXES = (".wav", ".mp3", ".flac", ".ogg", ".opus", ".m4a", ".mp4", ".aac", ".webm")
_SIDES = range(16, 4097)
_MOST_PIXELS_A_REQUEST = 64_000_000
_LONGEST_RECORDING_S = 1800


def _existing_path(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    found = folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if not (os.path.isfile(found) or os.path.isdir(found)):  # noqa: PTH112, PTH113 (Path raises on an over-long name)
        raise ValueError(f"there is no file or folder {str(found)[:200]}")
    return found


FileOrFolder = Annotated[Path, AfterValidator(_existing_path)]


class Images(Section):
    count: int = Field(default=1, ge=1, le=256, description="Images in each request.")
    size: Annotated[str, BeforeValidator(str, json_schema_input_type=str | int)] = Field(
        default="512x512", description="The width and height of a synthetic image. One number makes a square."
    )
    format: Literal["jpeg", "png"] = Field(default="jpeg", description="The format of a synthetic image.")
    path: FileOrFolder | None = Field(default=None, description="Your own image, or a folder of them, sent in turn.")

    @field_validator("size")
    @classmethod
    def _as_width_and_height(cls, size: str) -> str:
        found = re.fullmatch(r"(\d{1,5})(?:\s*[x\u00d7*]\s*(\d{1,5}))?", size.strip().lower())
        if not found or not all(int(side) in _SIDES for side in filter(None, found.groups())):
            raise ValueError(f"write a size such as 1280x720, with sides of {_SIDES[0]} to {_SIDES[-1]} pixels")
        return f"{int(found[1])}x{int(found[2] or found[1])}"

    @field_validator("format", mode="before")
    @classmethod
    def _usual_spellings(cls, name: Any) -> Any:
        return name.lower().replace("jpg", "jpeg") if isinstance(name, str) else name

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.path and self.model_fields_set & {"size", "format"}:
            raise ValueError("size and format describe synthetic images; the files in path are sent as they are")
        width, height = self.width_and_height
        if not self.path and self.count * width * height > _MOST_PIXELS_A_REQUEST:
            raise ValueError(f"count multiplied by size is over the limit of {_MOST_PIXELS_A_REQUEST:,} pixels")
        return self

    @property
    def width_and_height(self) -> tuple[int, int]:
        width, height = self.size.split("x")
        return int(width), int(height)

    @property
    def files(self) -> list[Path]:
        return media_files(self.path, _IMAGE_SUFFIXES) if self.path else []


class Audio(Section):
    length: Duration | None = Field(
        default=None, description="The length of the built-in recording, which is repeated to fill it. Default: 2s."
    )
    path: FileOrFolder | None = Field(default=None, description="Your own recording, or a folder of them.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.path and self.length is not None:
            raise ValueError("length is for the built-in recording; the files in path are sent as they are")
        if self.length is not None and not 1 <= self.length <= _LONGEST_RECORDING_S:
            raise ValueError(f"length must be from 1s to {_LONGEST_RECORDING_S // 60}m")
        return self

    @property
    def files(self) -> list[Path]:
        return media_files(self.path, _AUDIO_SUFFIXES) if self.path else []
