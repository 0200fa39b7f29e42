"""The mean of a probe's and its patch head's calibrated logits, from one pass of their backbone."""

from dataclasses import dataclass, replace

import numpy as np

from imgcls.bench import Bench
from imgcls.candidates.contract import Finding, Trained
from imgcls.candidates.patch import Patch
from imgcls.candidates.patch_work import NESTED_COST, patch_work
from imgcls.evaluation.calibration import fit_temperature
from imgcls.evaluation.metrics import scores, softmax
from imgcls.evaluation.nested import Nested
from imgcls.models.engine import BIAS, WEIGHT
from imgcls.planning import costs
from imgcls.planning.offers import Offer, Step
from imgcls.training.patch_fits import LEAST_STEPS


@dataclass(frozen=True)
class Blend:
    patch: Patch

    @property
    def name(self) -> str:
        return f"{self.patch.probe.stem}-blend"

    def offers(self, bench: Bench) -> list[Offer]:
        probe, patch = (bench.findings.get(name) for name in self._parts)
        encoder = self.patch.probe.encoder(bench)
        if not (encoder and probe and patch) or probe.params != patch.params:
            return []
        offer = Offer(
            candidate=self.name,
            standing=self.patch.standing,
            photos=len(probe.rows),
            least_photos=len(probe.rows),
            rounds=1,
            least_seen=0,
            learn=costs.fit_load("linear", None, bench.classes, 1),
            score=(
                *bench.settling(encoder),
                patch_work(bench, encoder, NESTED_COST * LEAST_STEPS * bench.split.has_thin_test),
            ),
            predict=bench.predicting(encoder, bench.runs_in_int8(encoder)),
        )
        return [offer]

    def search(self, bench: Bench, step: Step) -> Finding:
        probe, patch = (bench.findings.pop(name) for name in self._parts)
        rows, here, there = np.intersect1d(probe.rows, patch.rows, return_indices=True)
        labels, is_val = bench.split.labels[rows], np.isin(rows, bench.split.rows("val"))
        share = np.float32(0.5 / fit_temperature(probe.logits[here], labels))
        logits = share * probe.logits[here] + patch.logits[there] / 2
        trial = replace(
            patch.trial,
            candidate=self.name,
            params=patch.trial.params | {"C": probe.trial.params["C"]},
            val=scores(labels[is_val], softmax(logits[is_val])),
            cv_macro_f1=scores(labels, softmax(logits))["macro_f1"],
        )
        (store := bench.trials(self.name)).forget_all()
        store.write(trial)

        def fit(step: Step) -> Trained:
            linear = probe.fit(step)
            shared = {name: share * linear.weights[name] for name in (WEIGHT, BIAS)}
            linear.weights.clear()  # the patch head brings the backbone's again
            head = patch.fit(step)
            return replace(
                head,
                weights=head.weights | shared | {"patches.gain": head.weights["patches.gain"] / 2},
                rows=np.union1d(linear.rows, head.rows),
                test_logits=share * linear.test_logits + head.test_logits / 2,
            )

        def nested() -> Nested | None:
            one, other = probe.nested(), patch.nested()
            return one and other and one.blended(other)

        return Finding(
            rows=rows,
            logits=logits,
            trial=trial,
            params=patch.params,
            shortened=probe.shortened,
            fit=fit,
            nested=nested,
        )

    @property
    def _parts(self) -> tuple[str, str]:
        return self.patch.probe.name, self.patch.name
