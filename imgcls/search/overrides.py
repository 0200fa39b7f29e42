"""Applying the command line's fixed values to a declared network."""

from dataclasses import replace

from imgcls.options import Options
from imgcls.study import Network


def with_options(network: Network, options: Options) -> Network:
    """A value that the user fixed is neither the study's nor searched."""
    given = {name: getattr(options, name) for name in ("batch_size", "epochs", "lr")}
    fixed = {name: value for name, value in given.items() if value is not None}
    return replace(
        network,
        architecture=replace(
            network.architecture, size=options.image_size or network.architecture.size
        ),
        reference=replace(network.reference, **fixed),
        search={name: space for name, space in network.search.items() if name not in fixed},
    )
