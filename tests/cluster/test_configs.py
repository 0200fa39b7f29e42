import json
from importlib.resources import files

import jsonschema
import yaml
from helpers import ROOT

LOCATIONS = {"IMGCLS_DATA", "IMGCLS_RESULTS", "IMGCLS_CACHE"}


def load(name):
    return yaml.safe_load((ROOT / "cluster" / name).read_text())


def test_launcher_config():
    config = load("aws.yaml")
    jsonschema.validate(
        config, json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_text())
    )
    assert config["auth_mode"] == "token"
    assert all(kind["node_config"]["ImageId"] for kind in config["available_node_types"].values())
    assert "docker login" in config["initialization_commands"][0]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert {
        option.split()[1].split("=")[0] for option in config["docker"]["run_options"]
    } >= LOCATIONS


def test_rayjob():
    cluster = load("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert (cluster["authOptions"]["mode"], cluster["headGroupSpec"]["serviceType"]) == (
        "token",
        "ClusterIP",
    )
    assert cluster["headGroupSpec"]["rayStartParams"]["num-gpus"] == "0"
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        assert {
            variable["name"] for variable in group["template"]["spec"]["containers"][0]["env"]
        } == LOCATIONS
