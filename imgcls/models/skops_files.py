"""The estimator of a model in format 1: a skops archive, of which only the arrays are read."""

import io
import json
import zipfile
from types import SimpleNamespace
from typing import Any

import numpy as np

from imgcls.models.fitted import Arrays, forest_arrays, knn_arrays, svm_arrays


def arrays_in(content: bytes, family: str, support: np.ndarray | None) -> Arrays:
    archive = zipfile.ZipFile(io.BytesIO(content))

    def fields(node: dict[str, Any]) -> dict[str, Any]:
        return node["content"]["content"]

    def array(node: dict[str, Any], name: str) -> np.ndarray:
        return np.load(io.BytesIO(archive.read(fields(node)[name]["file"])), allow_pickle=False)

    def tree(node: dict[str, Any]) -> SimpleNamespace:
        nodes = array(node, "nodes")
        return SimpleNamespace(
            children_left=nodes["left_child"],
            children_right=nodes["right_child"],
            feature=nodes["feature"],
            threshold=nodes["threshold"],
            value=array(node, "values"),
        )

    top = json.loads(archive.read("schema.json"))
    present = array(top, "classes_")
    if family == "knn":
        return knn_arrays(array(top, "_fit_X"), present[array(top, "_y")])
    if family == "forest":
        members = fields(top)["estimators_"]["content"]
        return forest_arrays(present, [tree(fields(member)["tree_"]) for member in members])
    solution = {name: array(top, name) for name in ("classes_", "dual_coef_", "intercept_")}
    return svm_arrays(SimpleNamespace(n_support_=array(top, "_n_support"), **solution), support)
