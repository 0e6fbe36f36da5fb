"""The index's bounds hold for every row, after all rounding."""

import numpy as np
import pytest

from extractor_worker.index import blocks


@pytest.mark.parametrize("scale", [1e-3, 1, 30])
def test_no_sketch_escapes_its_block(scale):
    random = np.random.default_rng(0)
    sketches = (scale * random.normal(size=(1000, 64)) / np.arange(2, 66)).astype(np.float16)
    sketches[:56] = sketches[0]  # a block without width has no slack to hide behind
    anchors = blocks.choose_anchors(sketches.astype(np.float32), 128)
    bounds = blocks.bound(sketches, anchors, 56)
    for query in sketches[::40] * np.float16(1.1):
        shares = np.bincount(random.integers(128, size=4), minlength=128) / 4
        miss = query - shares @ anchors
        for sign, side in ((1, bounds.near), (-1, bounds.far)):
            flip = np.r_[np.ones(63), sign]
            blend = np.r_[shares, miss * flip].astype(np.float16).astype(np.float32)
            lowest = sign * np.sum(query.astype(float) ** 2) + side.astype(np.float32) @ blend
            lowest -= 2 * (np.linalg.norm(miss) + 1e-3) * bounds.radii
            true = sign * np.sum((sketches - query * flip) ** 2, axis=1)
            assert (true >= np.repeat(lowest, 56)[:1000]).all()


def test_block_order_keeps_clusters_together():
    random = np.random.default_rng(1)
    cluster = random.permutation(np.repeat(np.arange(8), 56))
    sketches = (np.c_[10 * cluster, np.zeros((len(cluster), 3))] + random.normal(size=(len(cluster), 4))).astype(
        np.float32
    )
    order = blocks.block_order(sketches, 56)
    assert sorted(order) == list(range(len(cluster)))
    assert (np.ptp(cluster[order].reshape(8, 56), axis=1) == 0).all()
