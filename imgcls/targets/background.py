"""The class that means "nothing here"."""

import re
from collections.abc import Sequence

from imgcls.errors import ImgclsError

NO_DEFECT = re.compile(
    r"(?i)(no|non|not|un|without)[ _-]?(crack|damag|defect|fault).*|(.*[ _-])?free"
    r"|none|negative|clean|background|normal|ok|good|sound|healthy|intact"
)
NO_THING = re.compile(r"(?i)(no|non|not|without)[ _-].*")  # beside `ok`, `no helmet` is the finding


def background_class(
    classes: Sequence[str], named: str | None, *patterns: re.Pattern
) -> int | None:
    """The one that the user named, or else the only one whose name says so."""
    if named is not None:
        if named not in classes:
            raise ImgclsError(f"--background {named!r} is not one of {', '.join(classes)}.")
        return classes.index(named)
    for pattern in patterns:
        if found := [index for index, name in enumerate(classes) if pattern.fullmatch(name)]:
            return found[0] if len(found) == 1 else None
    return None
