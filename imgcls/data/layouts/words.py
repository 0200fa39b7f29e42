"""What the words in a folder's or a column's name suggest. The shape decides; these only hint."""

import functools
import re
import unicodedata
from collections.abc import Iterable

UNLABELLED = "unlabelled"
SPLIT_WORDS = {
    "train": "train training trn trainval entrenamiento entrainement apprentissage treino "
    "treinamento addestramento 训练 训练集",
    "val": "val valid validation validate validating dev validacion validacao validazione "
    "validierung 验证 验证集",
    "test": "test testing tst holdout heldout eval evaluation teste prueba 测试 测试集",
    UNLABELLED: "unlabelled unlabeled unsorted pred predict prediction predictions inference",
}
KIND_OF_WORD = {word: kind for kind, listed in SPLIT_WORDS.items() for word in listed.split()}
HOLDERS = (
    "images?|imgs?|photos?|pictures?|pics|frames|files|jpe?gs?|jpegimages|pngs?|data|datasets?|"
    "daten|bilder|sets?|splits?|parts?|batch|chunk|fold|folder|dir|dcim|all|resized"
)
SITES = "site|location|clip|video|vid|session|flight|survey|visit|camera|cam|patient"
SOURCES = f"{SITES}|scene|seq|sequence|run|day|week|subject|person|case|sample"
FILLER = re.compile(rf"{HOLDERS}|raw|final|new|public|private|v|\d+")
GLUED = re.compile(f"(?:{HOLDERS})?({'|'.join(KIND_OF_WORD)})s?(?:{HOLDERS})?")
DATE = re.compile(r"(19|20)\d\d[-_. ]?[01]\d[-_. ]?[0-3]\d.*|\d{3}[A-Z_]{5}")  # or 100CANON


@functools.lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`SegTrain_2` is seg, train, 2."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return tuple(re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", plain).lower()))


def snake(name: str) -> str:
    return "_".join(words(name))


def split_hint(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split that a name mentions, and its other words that mean something."""
    if snake(name) in ("no_label", "not_labelled", "not_labeled", "to_label"):
        return UNLABELLED, ()
    kinds, rest = [], []
    for word in words(name):
        if found := GLUED.fullmatch(word):
            kinds.append(KIND_OF_WORD[found[1]])
        elif not FILLER.fullmatch(word):
            rest.append(word)
    is_clear = kinds and not {"train", "test"} <= set(kinds)
    return kinds[0] if is_clear else None, tuple(rest)


def split_named(name: str) -> str | None:
    """The split, for a name that says nothing else."""
    kind, rest = split_hint(name)
    return None if rest else kind


def split_along(names: Iterable[str]) -> str | None:
    """The last split that these folder or file names mention."""
    return next((kind for name in reversed(list(names)) if (kind := split_hint(name)[0])), None)


def is_holder(name: str) -> bool:
    """`images`, `part 2`, `2026-05-01`: where photos are put, and not what they show."""
    found = [word for word in words(name) if not word.isdigit()]
    if len(found) > 1 and len(found[-1]) == 1:  # part A
        found.pop()
    ends_as_a_part = re.search(r"_(part|batch|chunk|fold)_\d+$", snake(name))
    is_plain = found and all(re.fullmatch(HOLDERS, word) for word in found)
    return bool(is_plain or ends_as_a_part or DATE.fullmatch(name))


def is_source(name: str, kinds: str = SOURCES) -> bool:
    """`site 3`, `clipA`: where photos were taken. One of `SITES` is seldom a class."""
    return is_holder(name) or bool(re.fullmatch(rf"(.+_)?({kinds})(_\d+|_.)+", snake(name)))
