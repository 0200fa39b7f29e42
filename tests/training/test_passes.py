from dataclasses import replace

import numpy as np
import torch
from helpers import make_folders
from imgcls.training.passes import Pass, Weights

from imgcls import storage
from imgcls.data.audit import audit
from imgcls.data.manifest import read_manifest
from imgcls.data.shards import plan_shards
from imgcls.models.architecture import Architecture, Backbone
from imgcls.models.network import Net

ATTENTION = Architecture(size=32, backbone=Backbone("test_vit", "mean_max"))


def test_cached_tokens_give_the_embeddings_of_their_pixels(tmp_path):
    photos = audit(read_manifest(make_folders(tmp_path / "data")), str(tmp_path)).photos
    (shard,) = plan_shards(photos, ATTENTION.preprocessing, str(tmp_path))
    torch.manual_seed(0)
    net = Net(ATTENTION, 0).eval()
    order = Pass(Weights(ATTENTION, ""), shard, shard.rows, cached_at=f"{tmp_path}/cached")

    replace(order, token_bytes=10).run(net)
    assert not storage.is_file(order.tokens_at)
    features = replace(order, token_bytes=10**6).run(net).features
    with torch.no_grad():
        resumed = net(torch.tensor(order.cached_tokens())).numpy()
    np.testing.assert_allclose(resumed, features, atol=0.03)
    assert np.abs(features - features.mean(axis=0)).max() > 0.3
