"""An earlier run's winner, as the few candidates that make it again with its settings."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from imgcls.candidates.blend import Blend, Ensemble
from imgcls.candidates.contract import SAMPLED, Candidate
from imgcls.candidates.finetune import Finetune
from imgcls.candidates.network import Declared
from imgcls.candidates.patch import Patch
from imgcls.candidates.probe import OnBestProbe, Probe
from imgcls.study import Setting

type Entries = Mapping[str, Mapping[str, Any]]


def repeating(candidates: Sequence[Candidate], entries: Entries, photos: int) -> list[Candidate]:
    """Of the best of `entries` that is among the candidates. The run had `photos` to learn from."""
    by_name = {candidate.name: candidate for candidate in candidates}

    def probe_of(probe: Probe, name: str) -> Probe:
        entry = entries[name]
        encoder = probe.encoder_for({"image_size": probe.ways[0][0]} | entry["params"])
        is_sampled = str(entry["note"]).startswith(SAMPLED)
        share = entry.get("trained_on", photos) / photos if is_sampled else 1
        ways = ((encoder.size, encoder.blocks),)
        return replace(probe, ways=ways, standing="asked", needs=None, share=share)

    def makers(name: str) -> list[Candidate]:
        params = entries[name]["params"]
        match by_name.get(name):
            case Probe() as probe:
                return [probe_of(probe, name)]
            case Patch(probe=probe):
                return [Patch(probe_of(probe, name), (params["strongest"],), is_settled=True)]
            case Blend(patch=patch):
                probe = probe_of(patch.probe, patch.probe.name)
                patch = Patch(probe, (params["strongest"],), is_settled=True)
                return [probe, patch, Blend(patch)]
            case Finetune(patch=patch) as finetune:
                start = next(n for n in entries if n in (patch.name, patch.probe.name))
                return [*makers(start), replace(finetune, lr=params["lr"])]
            case Ensemble() as ensemble:
                members = [makers(member) for member in params["members"].split(" + ")]
                return [*members[0], *members[1], ensemble] if all(members) else []
            case OnBestProbe(probes=probes) as estimator:
                start = next(n for n in entries if n in {probe.name for probe in probes})
                return [*makers(start), estimator]
            case Declared(network=network):
                setting = Setting(**{field.name: params[field.name] for field in fields(Setting)})
                return [Declared(replace(network, reference=setting, search={}), "search")]
            case other:
                return [other] if other else []

    return next(filter(None, map(makers, entries)), [])
