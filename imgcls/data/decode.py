"""The one decoder and the one resize, shared by audit, training, prediction and download."""

import contextlib
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from imgcls import storage
from imgcls.data import deep
from imgcls.data.formats import UnreadableImageError, open_image, why_never_read
from imgcls.data.salvage import salvaged
from imgcls.data.tones import USUAL_WHITES, Levels, Tones, in_srgb, measure
from imgcls.hardware import MemoryGate, release_freed_memory

BYTES_PER_PIXEL = 8  # Pillow's four, and one copy
BYTES_PER_DEEP_SAMPLE = 12
LARGE_PIXELS, HUGE_PIXELS = 16_000_000, 50_000_000
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
OWN_TONES = Tones()

# Always entered in this order, so no two threads can wait for each other.
_files, _pixels = MemoryGate(2**29), MemoryGate(2**30)


@dataclass(frozen=True)
class Preprocessing:
    """How a photo becomes uint8 pixels. The whole frame is resized: a crop could lose the crack."""

    size: int
    grey: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 1 if self.grey else 3

    def resize(self, image: Image.Image) -> np.ndarray:
        image = image.convert("L") if self.grey else image
        resized = image.resize((self.size, self.size), Image.Resampling.BICUBIC, reducing_gap=3)
        return np.asarray(resized).reshape(self.shape)

    def read(self, location: str, tones: Tones = OWN_TONES) -> np.ndarray:
        return self.resize(read_photo(location, self.size, tones).image)


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    """Upright 8-bit sRGB with transparency laid over white, perhaps reduced."""
    width: int
    height: int
    levels: Levels | None = None
    """Only if the file has more than 8 bits."""
    format: str = ""
    encoder: int = 0
    """The same for files of one format and quality."""


@contextlib.contextmanager
def reading_image_file(location: str) -> Iterator[bytes]:
    if reason := why_never_read(location):
        raise UnreadableImageError(reason)
    try:
        file, size = storage.open_with_size(location)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise UnreadableImageError("file not found") from None
    except (PermissionError, IsADirectoryError) as error:
        raise UnreadableImageError(f"cannot be read: {error.strerror}") from None
    with file, _files.holding(size):
        content = file.read(size)
        yield content if len(content) == size else content + file.read()


def read_photo(location: str, needed: int | None = None, tones: Tones = OWN_TONES) -> Decoded:
    with reading_image_file(location) as content:
        return decode(content, needed, tones)


def decode(content: bytes, needed: int | None = None, tones: Tones = OWN_TONES) -> Decoded:
    """The picture that a viewer shows. A large one is reduced, to no less than twice `needed`."""
    if not content:
        raise UnreadableImageError("empty file")
    try:
        decoded = _decode(content, needed, tones)
        if decoded.width * decoded.height > HUGE_PIXELS:
            release_freed_memory()  # or each thread's heap would keep its largest photo
        return decoded
    except (UnreadableImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        reason = "not an image in a supported format"
    except Exception as error:  # Pillow's plugins raise many kinds
        reason = f"corrupt or truncated: {error}"
    with contextlib.suppress(Exception):
        for repaired in salvaged(content):
            with contextlib.suppress(Exception):
                return _decode(repaired, needed, tones)
    raise UnreadableImageError(reason)


def from_image(image: Image.Image, needed: int | None = None, tones: Tones = OWN_TONES) -> Decoded:
    image.load()
    profile, orientation = image.info.get("icc_profile"), _orientation(image)
    if image.mode == "F" or image.mode.startswith("I"):
        return from_values(np.asarray(image), needed, tones, False, profile, orientation)
    return _as_shown(image, needed, tones, profile, orientation)


def from_values(
    values: np.ndarray,
    needed: int | None,
    tones: Tones,
    has_alpha: bool,
    profile: bytes | None = None,
    orientation: int = 1,
) -> Decoded:
    """Takes height × width, or × channels. Of more than three bands, the first three are RGB."""
    values, levels = np.atleast_3d(values), None
    colours = values[..., : 3 if values.shape[2] >= 3 else 1]
    if values.dtype != np.uint8:
        colours = tones.scaled(colours, levels := measure(colours))
    image = Image.fromarray(colours if colours.shape[2] == 3 else colours[..., 0])
    if has_alpha:
        whites = USUAL_WHITES["floats" if values.dtype.kind == "f" else "integers"]
        most = np.nanmax(values[..., -1])
        opaque = next((white for white in whites if most <= white), most)
        alpha = np.nan_to_num(values[..., -1] * np.float32(255 / opaque)).round().clip(0, 255)
        image.putalpha(Image.fromarray(alpha.astype(np.uint8)))
    # A profile of deep data describes its whole range, so it says nothing of a stretched part.
    if levels and tones.range_for(levels) not in ((0, 1), (0, 65535)):
        profile = None
    return replace(_as_shown(image, needed, tones, profile, orientation), levels=levels)


def _decode(content: bytes, needed: int | None, tones: Tones) -> Decoded:
    try:
        return _decode_opened(open_image(io.BytesIO(content)), content, needed, tones)
    except UnreadableImageError:
        raise
    except Exception:
        if not (samples := deep.refused_samples(content)):
            raise
    return _decode_samples(samples, needed, tones)


def _decode_opened(image: Image.Image, content: bytes, needed: int | None, tones: Tones) -> Decoded:
    (width, height), tables = image.size, getattr(image, "quantization", None)
    kind = image.format or ""

    def orientation() -> int:
        with _pixels.holding(BYTES_PER_PIXEL * width * height):  # a PNG's may follow its pixels
            return _orientation(image)

    if tones.managed and (samples := deep.deep_samples(image, content, orientation)):
        return _decode_samples(samples, needed, tones)
    reduced = image.draft(None, (2 * needed, 2 * needed)) if needed and tables else None
    each = BYTES_PER_PIXEL + BYTES_PER_DEEP_SAMPLE * (image.mode[0] in "IF")
    with _pixels.holding(each * image.width * image.height):
        if reduced and reduced[1][2:] != image.size:  # the last row or column is partly padding
            image = image.resize(image.size, Image.Resampling.BICUBIC, box=reduced[1])
        shown = from_image(image, needed, tones)
    if not reduced:
        width, height = shown.width, shown.height
    elif _orientation(image) >= 5:
        width, height = height, width
    return Decoded(
        shown.image, width, height, shown.levels, kind, zlib.crc32(f"{kind}{tables}".encode())
    )


def _decode_samples(samples: deep.Samples, needed: int | None, tones: Tones) -> Decoded:
    with _pixels.holding(BYTES_PER_DEEP_SAMPLE * samples.count):
        about = samples.has_alpha, samples.profile, samples.orientation
        return replace(from_values(samples.read(), needed, tones, *about), format=samples.format)


def _orientation(image: Image.Image) -> int:
    try:
        found = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # a viewer shows such a photo as it is stored
        return 1
    return int(found) if found in TURNS else 1


def _as_shown(
    image: Image.Image, needed: int | None, tones: Tones, profile: object, orientation: int
) -> Decoded:
    width, height = image.size[::-1] if orientation in range(5, 9) else image.size
    if image.has_transparency_data:
        opaque = Image.new("L" if image.mode in ("1", "L", "LA") else "RGB", image.size, "white")
        image = image if image.mode in ("RGBA", "LA") else image.convert(f"{opaque.mode}A")
        opaque.paste(image, mask=image)
        image = opaque
    elif image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    is_slow = width * height > LARGE_PIXELS or (profile and tones.managed)
    if needed and is_slow and (factor := min(image.size) // (3 * needed)) > 1:
        image = image.reduce(factor)
    if tones.managed or image.mode == "CMYK":
        image = in_srgb(image, profile)
    if orientation in TURNS:
        image = image.transpose(TURNS[orientation])
    return Decoded(image if image.mode == "RGB" else image.convert("RGB"), width, height)
