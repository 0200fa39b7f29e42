"""The named architectures. One added here is tested with all the others."""

from imgcls.models.architecture import (
    BATCH_NORM,
    FLATTEN,
    GLOBAL_AVERAGE,
    MAX_POOL,
    Architecture,
    Backbone,
    Layer,
    conv,
    dense,
    dropout,
    lstm,
)


def _plain_cnn(*filters: int) -> Architecture:
    blocks = (layer for width in filters for layer in (conv(width, padded=False), MAX_POOL))
    return Architecture(size=64, grey=True, layers=(*blocks, FLATTEN, dense(128), dropout()))


def _double_block(width: int) -> tuple[Layer, ...]:
    return conv(width), BATCH_NORM, conv(width), MAX_POOL, dropout()


def _single_block(width: int) -> tuple[Layer, ...]:
    return conv(width), BATCH_NORM, MAX_POOL, dropout()


_CRACKS_BLOCKS = (*_single_block(32), *_single_block(64), *_single_block(128))

ARCHITECTURES = {
    "bridge-cnn": Architecture(
        size=224,
        layers=(
            *(*_double_block(32), *_double_block(64), *_double_block(128), *_single_block(256)),
            *(GLOBAL_AVERAGE, dense(512), BATCH_NORM, dropout(0.5)),
        ),
    ),
    "mobilenetv2": Architecture(
        size=224,
        backbone=Backbone("mobilenetv2_100.ra_in1k"),
        layers=(dense(256), BATCH_NORM, dropout()),
    ),
    "ffnn": Architecture(
        size=128,
        layers=(
            FLATTEN,
            *(layer for n in (256, 128, 64, 32) for layer in (dense(n), BATCH_NORM, dropout())),
        ),
    ),
    "cracks-cnn": Architecture(size=128, layers=(*_CRACKS_BLOCKS, FLATTEN, dense(256), dropout())),
    "cnn-lstm": Architecture(
        size=128, layers=(*_CRACKS_BLOCKS, lstm(128), lstm(64), dense(128), dropout())
    ),
    "efficientnet-b0": Architecture(
        size=128,
        backbone=Backbone("efficientnet_b0.ra_in1k"),
        layers=(dense(256), dropout(), dense(128), dropout(0.3)),
    ),
    "cnn-1": _plain_cnn(32),
    "cnn-2": _plain_cnn(32, 64),
    "cnn-3": _plain_cnn(32, 64, 128),
    "cnn-4": _plain_cnn(32, 64, 128, 128),
    "lenet": Architecture(
        size=50,
        standardise=True,
        layers=(
            *(conv(6, 5, padded=False), MAX_POOL, conv(16, 5, padded=False), MAX_POOL),
            *(FLATTEN, dense(120), dense(84), dropout()),
        ),
    ),
}
