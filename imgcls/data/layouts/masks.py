"""Segmentation masks among the photos. Names pair a mask with its photo, and pixels confirm it."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from imgcls.data.decode import read_photo
from imgcls.data.formats import UnreadableImageError
from imgcls.data.layouts.listing import stem_of
from imgcls.data.layouts.words import snake

MASK = (
    "masks?|seg|segs|segmentations?|segmented|gt|ground_?truths?|annotations?|annot|labels?|"
    "trimaps?|lab|roi"
)
MASK_FOLDER = re.compile(f"(^|_)({MASK})(_|$)")
AFFIX = re.compile(rf"(?i)^(?:{MASK})[-_. ]|[-_. ](?:{MASK})(?:[-_. ]?\d+)?$")
ANY_SUFFIX = re.compile(r"[-_. ][A-Za-z][A-Za-z0-9]*$")
SAMPLE = 5


def find_masks(root: str, images: Sequence[str]) -> set[str]:
    """Both `images` and the result are relative to `root`."""
    places = [(path, path.rpartition("/")[0], stem_of(path)) for path in images]
    beside: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path, folder, stem in places:
        beside[folder, stem].append(path)
    mask_folders = {folder for folder, _ in beside if MASK_FOLDER.search(snake(folder))}
    elsewhere = {stem: path for path, folder, stem in places if folder not in mask_folders}

    # Files that are paired in one way stand or fall together. For each way: (file, its photo).
    ways: dict[tuple[bool, str], list[tuple[str, str]]] = defaultdict(list)
    for path, folder, stem in places:
        bare, extension = AFFIX.sub("", stem), path.rpartition(".")[2].lower()
        if bare != stem and (folder, bare) in beside:
            ways[True, f"{stem.replace(bare, '')}.{extension}"].append(
                (path, beside[folder, bare][0])
            )
        elif folder in mask_folders and (photo := elsewhere.get(bare) or elsewhere.get(stem)):
            ways[False, folder].append((path, photo))
        elif len(twins := beside[folder, stem]) > 1:
            ways[False, extension].append((path, twins[twins[0] == path]))
        elif (found := ANY_SUFFIX.search(stem)) and (
            folder,
            bare := stem[: found.start()],
        ) in beside:
            ways[False, f"{found[0]}.{extension}"].append((path, beside[folder, bare][0]))

    masks = set()
    for (is_named_so, _), pairs in ways.items():
        sample = pairs[:: max(1, len(pairs) // SAMPLE)][:SAMPLE]
        lead = 0
        for done, (mask, photo) in enumerate(sample):
            if abs(lead) <= len(sample) - done:  # or else the rest cannot change the outcome
                is_mask = _is_flat(f"{root}/{mask}") and (
                    is_named_so or not _is_flat(f"{root}/{photo}")
                )
                lead += 1 if is_mask else -1
        if lead > 0:
            masks |= {mask for mask, _ in pairs}
    return masks


def _is_flat(location: str) -> bool:
    """A few plain areas, give or take their edges."""
    try:
        image = read_photo(location, 64).image
    except UnreadableImageError:
        return False
    grey = np.asarray(image.resize((128, 128), Image.Resampling.NEAREST).convert("L"), np.int16)
    commonest = np.sort(np.bincount(grey.ravel()))[-12:].sum() / grey.size
    return commonest > 0.9 and (np.diff(grey) == 0).mean() > 0.7
