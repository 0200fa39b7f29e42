"""JPEG and PNG files whose pixels are sound, cut free of the metadata that Pillow trips over."""

import io
import re
import zlib
from collections.abc import Iterator

from imgcls.data.formats import open_image

PNG = b"\x89PNG\r\n\x1a\n"
PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # the others may stand within a scan
SCAN, TABLES, BASELINE, ADOBE = 0xDA, (0xC4, 0xDB, 0xDD), (0xC0, 0xC1), 0xEE


def salvaged(content: bytes) -> Iterator[bytes]:
    """The file with only its orientation and colour profile, then with one of them, or neither."""
    if content.startswith(PNG):
        chunks = list(_png_chunks(content))
        for kept in ((b"eXIf", b"iCCP"), (b"eXIf",), (b"iCCP",), ()):
            yield PNG + b"".join(chunk for kind, chunk in chunks if kind in PNG_PIXELS + kept)
    elif content.startswith(JPEG_START):
        segments = list(jpeg_segments(content))

        def keeping(*kept: bytes) -> bytes:
            return JPEG_START + b"".join(
                part
                for kind, part in segments
                if kind < 0xE0 or kind == ADOBE or part.startswith(kept, 4)
            )

        if _holds_every_pixel(keeping()):
            for kept in ((b"Exif", b"ICC_"), (b"Exif",), (b"ICC_",), ()):
                yield keeping(*kept) + JPEG_END


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = len(PNG)
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        yield content[start + 4 : start + 8], content[start:end]
        start = end


def jpeg_segments(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Up to the end of the last scan, whether an end marker follows it or anything else."""
    position, scanned, one_scan_of = len(JPEG_START), False, b""
    tables: list[tuple[int, bytes]] = []  # they count only if a scan follows
    while found := MARKER.search(content, position):
        start, kind = found.start(), found[0][1]
        if scanned and kind not in (SCAN, *TABLES):
            return
        position = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if kind in BASELINE:
            one_scan_of = content[start + 9 : start + 10]  # its number of channels
        if scanned and kind in TABLES:
            tables.append((kind, content[start:position]))
            continue
        if kind == SCAN:
            channels = int.from_bytes(content[start + 4 : start + 5])
            if scanned and position - start != 8 + 2 * channels:
                return  # stray bytes that only begin like a scan
            yield from tables
            tables.clear()
            following = MARKER.search(content, position)
            position, scanned = following.start() if following else len(content), True
            position = start + len(content[start:position].rstrip(b"\xff"))  # which only pads
        yield kind, content[start:position]
        if kind == SCAN and content[start + 4 : start + 5] == one_scan_of:
            return


def _holds_every_pixel(jpeg: bytes) -> bool:
    """libjpeg makes up what a cut file lacks from whatever follows it. A whole one ignores that."""

    def pixels(filler: bytes) -> int:
        image = open_image(io.BytesIO(jpeg + filler * 64 + JPEG_END))
        image.draft("L", None)
        return zlib.crc32(image.tobytes())

    return pixels(b"\x00") == pixels(b"\xaa")
