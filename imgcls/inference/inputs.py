"""Whatever a user hands to `predict`, as a flat series of files and pictures."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from imgcls import storage
from imgcls.data.decode import Decoded, UnreadableImageError, as_shown, decode, read_image_file
from imgcls.data.manifest import list_images
from imgcls.errors import ImgclsError

Source = str | Image.Image | np.ndarray


def expand(images: Any) -> Iterator[Source]:
    if isinstance(images, str | os.PathLike):
        name = os.fspath(images)
        if storage.is_folder(location := storage.absolute(name)):
            yield from (f"{name.rstrip('/')}/{path}" for path in list_images(location))
        else:
            yield name
    elif (
        isinstance(images, Image.Image)
        or isinstance(images, np.ndarray)
        and images.dtype.kind not in "OU"
        and images.ndim < 4
    ):
        yield images
    elif isinstance(images, Iterable) and not isinstance(images, bytes):
        for item in images:
            yield from expand(item)
    else:
        raise ImgclsError(
            f"Cannot classify a {type(images).__name__}: pass paths, PIL images or arrays."
        )


def open_source(source: Source, needed: int | None) -> Decoded:
    if isinstance(source, str):
        return decode(read_image_file(storage.absolute(source)), needed)
    try:
        image = as_shown(source if isinstance(source, Image.Image) else _from_array(source))
    except OSError as error:
        raise UnreadableImageError(f"corrupt or truncated: {error}") from None
    return Decoded(image, *image.size)


def _from_array(array: np.ndarray) -> Image.Image:
    if not (array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4)))):
        raise ImgclsError(f"An image array must be height × width × 1, 3 or 4, not {array.shape}.")
    if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    elif array.dtype == np.uint16:
        array = (array / 257).round().astype(np.uint8)
    elif array.dtype != np.uint8:
        raise ImgclsError(
            f"An image array must be uint8, uint16 or floats from 0 to 1, not {array.dtype}."
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
