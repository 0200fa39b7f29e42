"""The one decoder and the one resize, shared by audit, training, prediction and download."""

import io
import warnings
from dataclasses import dataclass

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from imgcls import storage
from imgcls.errors import ImgclsError

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "HEIF", "AVIF")
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".gif", ".heic", ".heif", ".avif"),
)
# Camera raw files are TIFFs in which Pillow finds only a preview or the sensor's mosaic.
RAW_EXTENSIONS = (".cr2", ".nef", ".arw", ".dng", ".pef", ".srw")

pi_heif.register_heif_opener(thumbnails=False)
# Pillow's own guard is lower than our limit. It warns above this value and refuses above twice it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImageError(ImgclsError):
    """The message is the reason, in words for the user."""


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

    def read(self, location: str) -> np.ndarray:
        return self.resize(decode(read_image_file(location), self.size).image)


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    """Upright RGB, perhaps reduced."""
    width: int
    height: int


def is_image_file(location: str) -> bool:
    """Named like an image, so that a broken one is reported, or one by its content."""
    name = location.lower()
    if name.endswith(EXTENSIONS):
        return True
    if name.endswith(RAW_EXTENSIONS):
        return False
    try:
        with storage.open_file(location) as file:
            Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's plugins raise many kinds of error on what is not theirs
        return False
    return True


def read_image_file(location: str) -> bytes:
    try:
        return storage.read_bytes(location)
    except FileNotFoundError:
        raise UnreadableImageError("file not found") from None
    except (PermissionError, IsADirectoryError) as error:
        raise UnreadableImageError(f"cannot be read: {error.strerror}") from None


def decode(content: bytes, needed: int | None = None) -> Decoded:
    """The picture that a viewer shows. A large JPEG is reduced, to no less than twice `needed`."""
    if not content:
        raise UnreadableImageError("empty file")
    too_large = UnreadableImageError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise too_large
        reduced = image.draft(None, (2 * needed, 2 * needed)) if needed else None
        if reduced and reduced[1][2:] != image.size:  # the last row or column is partly padding
            picture = as_shown(image.resize(image.size, Image.Resampling.BICUBIC, box=reduced[1]))
        else:
            picture = as_shown(image)
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UnreadableImageError("not an image in a supported format") from None
    except Exception as error:
        raise UnreadableImageError(f"corrupt or truncated: {error}") from None
    if (picture.width - picture.height) * (width - height) < 0:
        width, height = height, width
    return Decoded(picture, width, height)


def as_shown(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB, with transparency laid over white."""
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 1 if image.mode == "F" else 65535
        scaled = values * (255 / max(white, float(values.max())))
        image = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        inks, screen = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
