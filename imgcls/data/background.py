"""The classes whose names say that there is nothing to find."""

import re
from collections.abc import Sequence

SOUND = re.compile(
    r"(?i)(no|non|not|without)[ _-].*|(non?|un)(crack|damag|defect).*|(.*[ _-])?free"
    r"|none|negative|clean|background|normal|ok|good|sound|healthy|intact"
)


def named_as_background(classes: Sequence[str]) -> list[int]:
    return [index for index, name in enumerate(classes) if SOUND.fullmatch(name)]
