"""Thumbnails, heat-map overlays and contact sheets."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

CAPTION_HEIGHT = 18
OUTLINE_COLOURS = ("#ff1f1f", "#00a2ff", "#ffd400", "#00d26a", "#e040fb", "#ff8a00", "#00e5e5")


def thumbnail(image: Image.Image, side: int) -> Image.Image:
    if (longer := max(image.size)) <= side:
        return image
    width, height = (max(1, round(length * side / longer)) for length in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=1.2)


def overlay(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """Clear where the heat is 0, through yellow to red where it is 1."""
    levels = Image.fromarray((heat * 255).astype(np.uint8)).resize(
        image.size, Image.Resampling.BILINEAR
    )
    colour = ImageOps.colorize(levels, "#ffee00", "#e60000")
    return Image.composite(colour, image, levels.point(lambda level: int(level * 0.55)))


def outline_colour(index: int) -> str:
    return OUTLINE_COLOURS[index % len(OUTLINE_COLOURS)]


def outlined(image: Image.Image, shapes: Sequence[tuple[int, np.ndarray]]) -> Image.Image:
    """Each shape is its colour's number and its points. Nothing covers what lies inside."""
    drawn = image.copy()
    pen, width = ImageDraw.Draw(drawn), 2 + max(image.size) // 1000
    for colour, points in reversed(shapes):
        closed = np.r_[points, points[:1]].ravel().tolist()
        pen.line(closed, outline_colour(colour), width, joint="curve")
    return drawn


def encode(image: Image.Image, file_format: str = "JPEG", quality: int = 80) -> bytes:
    content = io.BytesIO()
    image.save(content, file_format, quality=quality, compress_level=1)
    return content.getvalue()


def data_address(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def contact_sheet(pictures: Sequence[tuple[str, str]], side: int, columns: int = 6) -> bytes:
    """A PNG of captioned pictures, each given as a data address."""
    columns, height = min(columns, len(pictures)), side + CAPTION_HEIGHT
    sheet = Image.new("RGB", (columns * side, -(-len(pictures) // columns) * height), "white")
    for position, (address, caption) in enumerate(pictures):
        cell = Image.new("RGB", (side, height), "white")
        picture = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))
        cell.paste(ImageOps.pad(picture, (side - 4, side - 4), color="white"), (2, CAPTION_HEIGHT))
        ImageDraw.Draw(cell).text((3, 3), caption, "black")
        sheet.paste(cell, (position % columns * side, position // columns * height))
    return encode(sheet, "PNG")
