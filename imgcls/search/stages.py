"""Which candidates run, in what order, and with what share of the budget."""

import errno
import math
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from imgcls import storage
from imgcls.data.entries import SPLITS, Skipped
from imgcls.data.shards import LostPhotosError
from imgcls.errors import ImgclsError, describe
from imgcls.options import Options
from imgcls.report.text import describe_skipped
from imgcls.run import SCORED
from imgcls.search import pretrained
from imgcls.search.context import Context, OutOfTimeError, Share
from imgcls.search.finetune import FINETUNE, finetune_needs, run_finetune
from imgcls.search.networks import run_network
from imgcls.search.origin import record_loss
from imgcls.search.overrides import with_options
from imgcls.search.pretrained import ESTIMATOR_GRIDS, LADDER, PROBE, Rung
from imgcls.search.settings import Approach
from imgcls.search.sweep import run_sweep
from imgcls.study import Candidate, Estimator, Network, Study

LEAST_SECONDS = 18  # to start Ray's processes, try something and save it
OWED_SECONDS = 30  # kept back for each declared stage that is still to come
DISK_FULL = "No space left on device"


@dataclass(frozen=True)
class Stage:
    names: Sequence[str]
    run: Callable[..., None]
    """Takes the context, and a `share`."""
    weight: float = 1
    declared: bool = True
    """Asked for by the study or the user, and so served before the general candidates."""
    needs: Callable[[Context], float] = lambda context: 0
    """The fewest seconds in which it could be of use, as far as is known yet."""
    wants: Callable[[Context], float] = lambda context: math.inf
    """The most that it could use."""


def plan_stages(study: Study, options: Options) -> list[Stage]:
    """Cheap ones first, for an early model and to pass time on; dear general ones last."""
    candidates, rungs, families = _choose(study, options)
    asked = bool(options.model_names()) and rungs != list(LADDER)
    probes = [
        Stage(
            [rung.name + PROBE],
            partial(pretrained.run_probe, rung=rung),
            1 + bool(rung.cost),
            asked,
            partial(pretrained.probe_needs, rung=rung),
            partial(pretrained.probe_wants, rung=rung),
        )
        for rung in rungs
    ]
    estimators = [candidate for candidate in candidates if isinstance(candidate, Estimator)]
    networks = [candidate for candidate in candidates if isinstance(candidate, Network)]
    stages = probes[:1]
    stages += [_network_stage(network, options) for network in networks if network.is_frozen]
    if estimators:
        stages.append(
            Stage(
                [e.name for e in estimators],
                partial(_sweep, estimators=estimators),
                len(estimators),
            )
        )
    stages += [_network_stage(network, options) for network in networks if not network.is_frozen]
    stages += probes[1:]
    if families:
        stages.append(
            Stage(families, partial(pretrained.run_estimators, families=families, rungs=rungs))
        )
    if rungs:
        finetune = partial(run_finetune, rungs=rungs)
        stages.append(Stage([FINETUNE[1:]], finetune, declared=False, needs=finetune_needs))
    return stages


def run_stages(context: Context, stages: Sequence[Stage], deadline: float) -> None:
    pending = [stage for stage in stages if not _is_done(context, stage)]
    for position, stage in enumerate(pending):
        try:
            _run_stage(context, stage, pending[position + 1 :], deadline)
        except OutOfTimeError as reason:
            _mark(context, stage, "not run", str(reason))
        except Exception as error:
            traceback.print_exc()
            if DISK_FULL in str(error):  # every other candidate would fail too
                raise OSError(errno.ENOSPC, DISK_FULL) from error
            _mark(context, stage, "failed", describe(error))


def _run_stage(context: Context, stage: Stage, later: Sequence[Stage], deadline: float) -> None:
    while True:
        try:
            return stage.run(context, share=_share(context, stage, later, deadline))
        except LostPhotosError as error:
            _go_on_without(context, error.lost)
            for name in set(stage.names) - context.board.entries.keys():
                context.trials(name).forget_all()  # they were scored on other rows


def _go_on_without(context: Context, lost: Sequence[Skipped]) -> None:
    paths, photos = {file.path for file in lost}, context.split.photos
    rows = [row for row, photo in enumerate(photos) if photo.path in paths]
    left = context.split.without(rows)
    if len(set(left.labels[left.rows("train")])) < 2 or not all(
        len(left.rows(name)) for name in SPLITS
    ):
        raise ImgclsError(f"Too few photos are left; for example {lost[0].path}: {lost[0].reason}")
    for line in describe_skipped([vars(file) for file in lost]):
        context.terminal.say(line)
    context.board.leave_out(rows)
    record_loss(context.run, context.split, lost)


def _share(context: Context, stage: Stage, later: Sequence[Stage], deadline: float) -> Share:
    now = time.time()
    left = deadline - now
    weights = stage.weight + sum(other.weight for other in later)
    # No time is kept for a stage that its share would be too short for.
    later = [other for other in later if other.needs(context) <= left * other.weight / weights]
    # Nor more than a stage could use.
    modest = [other for other in later if other.wants(context) < left * other.weight / weights]
    weights = stage.weight + sum(other.weight for other in later if other not in modest)
    seconds = (left - sum(other.wants(context) for other in modest)) * stage.weight / weights
    owed = OWED_SECONDS * sum(other.declared for other in later)
    if stage.declared:
        seconds = max(seconds, min(LEAST_SECONDS, left))
    else:
        # With only general candidates to come, each takes what it needs and passes on the rest.
        seconds = min(max(seconds, LEAST_SECONDS), left - owed) if owed else left
    stretch = now + max(seconds, (left - owed) / 2)
    if not context.board.ranked() and (stage.declared or not owed):
        return Share(now + seconds, stretch)  # however short the budget, a run ends with a model
    if seconds < 0.7 * LEAST_SECONDS:
        raise OutOfTimeError("the budget had no time left for it")
    return Share(now + seconds, stretch, deadline if stage.declared else stretch)


def _is_done(context: Context, stage: Stage) -> bool:
    scored = [entry["name"] for entry in context.board.ranked()]
    if stage.names == [FINETUNE[1:]]:
        return any(name.endswith(FINETUNE) for name in scored)
    return set(stage.names) <= set(scored)


def _mark(context: Context, stage: Stage, status: str, note: str) -> None:
    for name in stage.names:
        if context.board.entries.get(name, {}).get("status") not in SCORED:
            context.board.add_unscored(name, status, note)
            context.terminal.say(f"{name}: {status}: {note}")


def _sweep(context: Context, estimators: Sequence[Estimator], share: Share) -> None:
    run_sweep(context, [e for e in estimators if e.name not in context.board.entries], share)


def _network_stage(declared: Network, options: Options) -> Stage:
    network = with_options(declared, options)
    unchanged = (network.architecture, network.reference) == (
        declared.architecture,
        declared.reference,
    )
    run = partial(run_network, network=network, approach=Approach(is_reference=unchanged))
    return Stage([network.name], run, weight=2)


def _choose(study: Study, options: Options) -> tuple[list[Candidate], list[Rung], list[str]]:
    """What --models names: the study's candidates, backbones, and estimators on embeddings."""
    if not options.model_names():
        return list(study.candidates), list(LADDER) if study.pretrained else [], []
    names: set[str] = set()
    rungs: list[Rung] = []
    families = []
    known = {candidate.name.lower(): candidate.name for candidate in study.candidates}
    for given in options.model_names():
        word = given.lower()
        if matches := {name for key, name in known.items() if f"{key}-".startswith(f"{word}-")}:
            names |= matches
        elif word in ESTIMATOR_GRIDS:
            families.append(word)
        elif word == "pretrained":
            rungs += LADDER
        else:
            rungs.append(_rung(given, [*known.values(), *ESTIMATOR_GRIDS, "pretrained"]))
    rungs = list({rung.name: rung for rung in rungs}.values()) or (list(LADDER) if families else [])
    return [candidate for candidate in study.candidates if candidate.name in names], rungs, families


def _rung(given: str, choices: Sequence[str]) -> Rung:
    for rung in LADDER:
        if given.lower().removesuffix(PROBE) == rung.name:
            return Rung(rung.name, rung.backbone, rung.sizes[:1])
    name, _, file = given.partition("=")
    if not file and Path(given).is_file():
        name, file = Path(given).stem, given
    if file and not Path(file).expanduser().is_file():
        raise ImgclsError(f"--models: the weights file {file} does not exist.")
    try:
        return pretrained.named_rung(name, storage.absolute(file) if file else None)
    except ImgclsError as error:
        choices = [*choices, *(rung.name for rung in LADDER)]
        raise ImgclsError(
            f"--models: {error} It takes {', '.join(choices)}, a timm name or TIMM_NAME=FILE."
        ) from None
