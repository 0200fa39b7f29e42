"""Whatever a user hands to `predict`, as a flat series of files and pictures."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from imgcls import storage
from imgcls.data.decode import Decoded, decode, from_image, from_values, read_photo
from imgcls.data.formats import UnreadableImageError
from imgcls.data.layouts.listing import list_folder
from imgcls.data.tones import Tones
from imgcls.errors import ImgclsError

type Source = str | bytes | Image.Image | np.ndarray


def expand(images: Any) -> Iterator[Source]:
    if isinstance(images, str | os.PathLike):
        name = os.fspath(images)
        if storage.is_folder(location := storage.absolute(name)):
            yield from (f"{name.rstrip('/')}/{path}" for path in list_folder(location).images)
        else:
            yield name
    elif isinstance(images, bytes | bytearray | memoryview):
        yield bytes(images)
    elif (
        isinstance(images, Image.Image)
        or isinstance(images, np.ndarray)
        and images.dtype.kind not in "OU"
        and images.ndim < 4
    ):
        yield images
    elif hasattr(images, "__dlpack__") and not isinstance(images, np.ndarray):  # a tensor
        yield from expand(np.asarray(images))
    elif hasattr(images, "read"):
        yield _content(images)
    elif isinstance(images, Iterable):
        for item in images:
            yield from expand(item)
    else:
        raise ImgclsError(
            f"Cannot classify a {type(images).__name__}: pass paths, bytes, open files, PIL "
            "images or arrays."
        )


def find_files(paths: Sequence[str]) -> list[str]:
    """The photos that a command was given."""
    for path in paths:
        if not (storage.is_file(found := storage.absolute(path)) or storage.is_folder(found)):
            raise ImgclsError(f"{path} does not exist.")
    if not (files := [str(file) for file in expand(paths)]):
        raise ImgclsError(f"There are no images in {', '.join(paths)}.")
    return files


def open_source(source: Source, needed: int | None, tones: Tones) -> Decoded:
    if isinstance(source, str):
        return read_photo(storage.absolute(source), needed, tones)
    if isinstance(source, bytes):
        return decode(source, needed, tones)
    if isinstance(source, np.ndarray):
        return _from_array(source, tones)
    try:
        return from_image(source, needed, tones)
    except OSError as error:
        raise UnreadableImageError(f"corrupt or truncated: {error}") from None
    except (ValueError, AssertionError):
        raise ImgclsError("A PIL image was closed before its pixels were read.") from None


def _content(file: Any) -> bytes:
    """From its start, as Pillow reads one: a buffer that was just written stands at its end."""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # it may be a stream
        file.seek(0)
    try:
        return bytes(file.read())
    except (ValueError, TypeError):
        raise ImgclsError('A photo\'s file must be open for reading, with "rb".') from None


def _from_array(array: np.ndarray, tones: Tones) -> Decoded:
    if not (array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4)))):
        raise ImgclsError(f"An image array must be height × width × 1, 3 or 4, not {array.shape}.")
    kind = array.dtype.kind
    has_scale = tones.floats if kind == "f" else tones.integers and kind in "iu"
    if kind == "f" and not has_scale and array.min() >= 0 and array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    elif not has_scale and (kind != "u" or array.itemsize > 2):
        raise ImgclsError(
            f"An image array must be uint8, uint16 or floats from 0 to 1, not {array.dtype}."
        )
    return from_values(array, None, tones, has_alpha=array.shape[2:] == (4,))
