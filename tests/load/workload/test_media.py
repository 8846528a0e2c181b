"""The images and recordings of a workload, and the files that users give for them."""

import base64
import io
import wave

import PIL.Image
import pydantic
import pytest

from infercheck.discovery.known_speech import known_recording
from infercheck.errors import InputError
from infercheck.load.scenario.media import Audio, Images
from infercheck.load.workload.images import ImageSource
from infercheck.load.workload.recordings import RecordingSource


def opened(image):
    return PIL.Image.open(io.BytesIO(base64.b64decode(image.base64)))


@pytest.mark.parametrize("file_format", ["jpeg", "png"])
@pytest.mark.parametrize("size", ["16", "50x34"])
def test_synthetic_images_are_valid_and_differ_in_their_pixels(file_format, size):
    settings = Images(count=2, size=size, format=file_format)
    source = ImageSource(settings, "a run")
    images = [image for stage in range(2) for number in range(100) for image in source.images(stage, number)]
    assert {(opened(each).format.lower(), each.media_type) for each in images} == {
        (file_format, f"image/{file_format}")
    }
    assert opened(images[0]).size == settings.width_and_height
    assert len({opened(each).tobytes() for each in images}) == 400
    assert ImageSource(settings, "another run").images(0, 0) != source.images(0, 0)


@pytest.mark.parametrize("size", ["1280x720", "1280 X 720", "1280\u00d7720"])
def test_spellings_of_a_size(size):
    assert Images(size=size, format="JPG") == Images(size="1280x720", format="jpeg")


@pytest.mark.parametrize("given", [{"size": "big"}, {"size": 8}, {"size": 4096, "count": 9}, {"path": ".", "size": 64}])
def test_impossible_images_are_refused(given):
    with pytest.raises(pydantic.ValidationError):
        Images(**given)


def test_a_folder_as_users_have_it(tmp_path):
    (tmp_path / "more").mkdir()
    PIL.Image.new("RGB", (20, 20)).save(tmp_path / "A photo.JPG", "png")
    PIL.Image.new("RGB", (30, 30)).save(tmp_path / "more" / "b.webp")
    for clutter in ("._A photo.JPG", ".DS_Store", "Thumbs.db", "labels.csv"):
        (tmp_path / clutter).write_text("not an image")
    images = ImageSource(Images(count=3, path=tmp_path), "").images(0, 0)
    assert [each.media_type for each in images] == ["image/png", "image/webp", "image/png"]


@pytest.mark.parametrize(("length", "message"), [(0, "is not a JPEG"), (700, "cannot be decoded")])
def test_a_broken_image_is_named(tmp_path, length, message):
    file = tmp_path / "photo.jpg"
    PIL.Image.effect_noise((64, 64), 50).save(file)
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(InputError, match=f"photo.jpg {message}"):
        ImageSource(Images(path=tmp_path), "")


def test_the_built_in_recording_fills_its_length():
    recording = RecordingSource(Audio(length="7.5s"), "").recording(0, 0)
    with wave.open(io.BytesIO(recording.data)) as sound:
        assert len(sound.readframes(10**9)) / 2 / sound.getframerate() == recording.seconds == 7.5


def test_recordings_are_named_for_their_content_and_broken_ones_are_refused(tmp_path):
    file = tmp_path / "call.mp3"
    with pytest.raises(InputError, match="holds no file"):
        RecordingSource(Audio(path=tmp_path), "")
    file.write_bytes(known_recording().data)
    recording = RecordingSource(Audio(path=tmp_path), "").recording(0, 5)
    assert (recording.filename, recording.seconds) == ("speech.wav", 2)
    for content, message in ((known_recording().data[:999], "ends after"), (b"hello", "is not audio")):
        file.write_bytes(content)
        with pytest.raises(InputError, match=message):
            RecordingSource(Audio(path=tmp_path), "")
