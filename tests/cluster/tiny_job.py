"""A study that is quick to train, for tests that break things while it runs."""

from imgcls.job import main
from imgcls.models.architecture import FLATTEN, MAX_POOL, Architecture, conv, dense
from imgcls.study import Network, Range, Setting, Study

NETWORK = Network(
    name="tiny",
    architecture=Architecture(size=32, layers=(conv(8), MAX_POOL, FLATTEN, dense(256))),
    reference=Setting(epochs=25, patience=1000),
    search={"lr": Range(1e-4, 1e-2, log=True)},
)

main(Study(name="tiny", candidates=[NETWORK], pretrained=False))
