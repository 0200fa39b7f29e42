"""The candidates that a study and `--models` enter."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from imgcls import storage
from imgcls.candidates.blend import Blend, Ensemble
from imgcls.candidates.classical import Classical
from imgcls.candidates.contract import Candidate
from imgcls.candidates.finetune import Finetune
from imgcls.candidates.network import Declared
from imgcls.candidates.patch import Patch
from imgcls.candidates.probe import OnBestProbe, Probe
from imgcls.errors import ImgclsError
from imgcls.models.architecture import Backbone
from imgcls.models.backbones import pretrained_config
from imgcls.models.fitted import Projection
from imgcls.options import Options
from imgcls.study import Estimator, Study

SMALL, BASE, LARGE = (
    Backbone(f"vit_{size}_patch14_dinov2.lvd142m", "mean_max")
    for size in ("small", "base", "large")
)
# All under the Apache 2.0 licence.
LADDER = (
    Probe(
        "mobilenetv3",
        Backbone("mobilenetv3_large_100.ra_in1k", "mean_max"),
        ((224, None), (160, None), (128, None), (96, None)),
        "first",
    ),
    Probe("dinov2-s", SMALL, ((224, None), (224, 8), (168, 8), (112, None), (112, 8)), "general"),
    Probe("dinov2-b", BASE, ((224, None), (224, 8)), "optional"),
    Probe("dinov2-s-hires", SMALL, ((448, None), (336, None)), "optional", "large photos"),
    Probe("dinov2-l", LARGE, ((224, None),), "optional", "a GPU"),
)
GRIDS: dict[str, dict[str, Sequence[Any]]] = {
    "knn": {"k": (1, 3, 5, 9, 15, 25)},
    "svm": {"kernel": ("linear", "rbf"), "C": (1, 10)},
    "forest": {"trees": (100, 300)},
}


def enter_candidates(
    study: Study, options: Options, scratch_size: int | None = None
) -> list[Candidate]:
    """`scratch_size` is a demo's image size for the networks that have no backbone."""
    names, probes, families = _choose(study, options)
    candidates: list[Candidate] = [*probes]
    projections: dict[str, Projection] = {}
    for declared in (c for c in study.candidates if c.name in names):
        if isinstance(declared, Estimator):
            candidates.append(Classical(declared, projections))
            continue
        size = options.image_size or (None if declared.architecture.backbone else scratch_size)
        network = declared.with_options(replace(options, image_size=size))
        is_unchanged = replace(network, search=declared.search) == declared
        candidates.append(Declared(network, "reference" if is_unchanged else "search"))
    candidates += [OnBestProbe(family, GRIDS[family], probes) for family in families]
    patches = [*map(Patch, probes)]
    return [
        *candidates,
        *patches,
        *map(Blend, patches),
        *[Ensemble()] * (len(probes) > 1),
        *map(Finetune, patches),
    ]


def _choose(study: Study, options: Options) -> tuple[set[str], list[Probe], list[str]]:
    """What --models names: the study's candidates, backbones, and estimators on embeddings."""
    known = {candidate.name.lower(): candidate.name for candidate in study.candidates}
    if not options.model_names():
        return set(known.values()), list(LADDER) if study.pretrained else [], []
    names: set[str] = set()
    probes: list[Probe] = []
    families = []
    for given in options.model_names():
        word = given.lower()
        if matches := {name for key, name in known.items() if f"{key}-".startswith(f"{word}-")}:
            names |= matches
        elif word in GRIDS:
            families.append(word)
        elif word == "pretrained":
            probes += LADDER
        else:
            probes.append(_named_probe(given, [*known.values(), *GRIDS, "pretrained"]))
    probes = list({probe.name: probe for probe in probes}.values())
    return names, probes or (list(LADDER) if families else []), families


def _named_probe(given: str, choices: Sequence[str]) -> Probe:
    for probe in LADDER:
        if given.lower() in (probe.stem + kind for kind in ("", "-probe", "-patch", "-blend")):
            return replace(probe, ways=probe.ways[:1], standing="asked", needs=None)
    name, _, file = given.partition("=")
    if not file and Path(given).is_file():
        name, file = Path(given).stem, given
    if file and not Path(file).expanduser().is_file():
        raise ImgclsError(f"--models: the weights file {file} does not exist.")
    try:
        size = pretrained_config(name).input_size[-1]
    except ImgclsError as error:
        choices = [*choices, *(probe.stem for probe in LADDER)]
        raise ImgclsError(
            f"--models: {error} It takes {', '.join(choices)}, a timm name or TIMM_NAME=FILE."
        ) from None
    size = 224 if "dinov2" in name else size  # DINOv2's own 518 px is very slow
    backbone = Backbone(name, "mean_max", storage.absolute(file) if file else None)
    return Probe(name, backbone, ((size, None),), "asked")
