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
    sizes = [56, 1, 43, *[50, 30, 20] * 9]
    bounds = blocks.bound(sketches, anchors, sizes)
    for query in sketches[::40] * np.float16(1.1):
        shares = np.bincount(random.integers(128, size=4), minlength=128) / 4
        miss = query - shares @ anchors
        for sign, side in ((1, bounds.near), (-1, bounds.far)):
            flip = np.r_[np.ones(63), sign]
            blend = np.r_[shares, miss * flip].astype(np.float16).astype(np.float32)
            lowest = sign * np.sum(query.astype(float) ** 2) + side.astype(np.float32) @ blend
            lowest -= 2 * (np.linalg.norm(miss) + 1e-3) * bounds.radii
            true = sign * np.sum((sketches - query * flip) ** 2, axis=1)
            assert (true >= np.repeat(lowest, sizes)).all()


def clustered(sketches):
    sketches = sketches.astype(np.float32)
    groups = blocks.cluster(sketches, blocks.choose_anchors(sketches, 128), 56)
    assert sorted(np.concatenate(groups)) == list(range(len(sketches)))
    assert max(map(len, groups)) <= 56
    assert len(groups) < len(sketches) / 50
    return groups


def test_most_blocks_keep_to_one_cluster():
    random = np.random.default_rng(1)
    cluster = random.integers(8, size=9000)
    groups = clustered(np.c_[100 * cluster, np.zeros((9000, 3))] + random.normal(size=(9000, 4)))
    assert np.mean([np.ptp(cluster[group]) == 0 for group in groups]) > 0.85


@pytest.mark.parametrize("lengths", [np.ones(8000), 1.01 ** -np.arange(8000)])
def test_duplicates_and_outliers_still_fill_their_blocks(lengths):
    clustered(np.outer(lengths, np.ones(64)))
