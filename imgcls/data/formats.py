"""Which files are images, and opening one without changing Pillow for the rest of the program."""

import threading
from typing import IO

from PIL import Image, UnidentifiedImageError

from imgcls import storage
from imgcls.errors import ImgclsError

MAX_PIXELS = 250_000_000
FORMATS = (
    *("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF"),
    *("JPEG2000", "PSD", "QOI", "SGI", "PCX"),
)
UNMARKED_FORMATS = ("TGA",)  # with no signature, any file might pass for one
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".heic", ".heif", ".hif", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
    *(".jp2", ".j2k", ".jpf", ".jpx", ".psd", ".qoi", ".sgi", ".pcx", ".tga"),
)
# Most camera raw files are TIFFs, in which Pillow would find a preview or the sensor's mosaic.
UNREAD_EXTENSIONS = (
    *(".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".dng", ".pef", ".srw", ".raf", ".orf"),
    *(".rw2", ".raw", ".dcm", ".dicom", ".nii", ".nii.gz", ".fits", ".exr", ".hdr", ".svs"),
    *(".jxl", ".jxr", ".dds", ".ico", ".svg", ".eps", ".wmf", ".emf", ".xcf"),
)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_guard_lock = threading.Lock()


class UnreadableImageError(ImgclsError):
    """The message is the reason, in words for the user."""


def is_named_like_an_image(location: str) -> bool:
    return location.lower().endswith(EXTENSIONS + UNREAD_EXTENSIONS)


def why_never_read(location: str) -> str | None:
    if not location.lower().endswith(UNREAD_EXTENSIONS):
        return None
    return f"{location.rpartition('.')[2].upper()} files are not read: convert to JPEG, PNG or TIFF"


def is_image_file(location: str) -> bool:
    """Named like an image, so that one that cannot be read is reported, or one by its content."""
    if is_named_like_an_image(location):
        return True
    try:
        with storage.open_file(location) as file:
            open_image(file, FORMATS)
    except UnreadableImageError:
        return True
    except Exception:  # Pillow's plugins raise many kinds of error on what is not theirs
        return False
    return True


def open_image(file: IO[bytes], formats: tuple = FORMATS + UNMARKED_FORMATS) -> Image.Image:
    """Reads the header only."""
    image: Image.Image
    try:
        image = Image.open(file, formats=formats)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        image = _open_past_pillows_limit(file, formats)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(8)[4:] != b"ftyp":
            raise
        import pillow_heif

        file.seek(0)
        image = pillow_heif.HeifImageFile(file)
    check_size(*image.size)
    return image


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large()


def _too_large() -> UnreadableImageError:
    return UnreadableImageError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")


def _open_past_pillows_limit(file: IO[bytes], formats: tuple) -> Image.Image:
    """Pillow's guard is lower than our limit, and global. It is raised for this one header."""
    with _guard_lock:
        guard, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            return Image.open(file, formats=formats)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise _too_large() from None
        finally:
            Image.MAX_IMAGE_PIXELS = guard
