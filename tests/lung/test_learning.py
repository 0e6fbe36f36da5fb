"""Weak labels, warps and the networks, without a database."""

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from benchmarks.lung.peers import ClusterIndex, exemplars
from extractor_worker.extractors.lung.trained import Trained
from extractor_worker.extractors.lung.views import LungView
from extractor_worker.learning import loop
from extractor_worker.learning.wssln import training, warps
from extractor_worker.learning.wssln.labels import Places
from tests.support.chests import as_picture, chest
from tests.support.slow import SLOW

LEVELS = np.arange(0.0, 100, 8)


def series(patient, side=64):
    return np.stack([LungView(side)(as_picture(chest(level, patient)[0])) for level in LEVELS])


def test_labels_follow_positions_and_not_the_order_of_rows():
    places = Places(np.array([0, 0, 0, 0, 0, 1, 0]), np.array([10.0, 0, 40, 5, 15, 6, 10]))
    rows = np.array([3, 4])

    def marked(marks):
        return [np.flatnonzero(line).tolist() for line in marks]

    assert marked(places.adjacent(rows)) == [[0, 1, 6], [0, 6]]
    assert marked(places.distant(rows)) == [[2], [2]]
    assert marked(places.unlike(rows)) == [[2, 5], [2, 5]]
    assert places.anchors.tolist() == [0, 1, 3, 4, 6]


def test_a_warp_reads_from_where_its_knots_say():
    images, knots = torch.rand(1, 1, 32, 32), torch.from_numpy(warps.knots(5)).float()[None]
    assert torch.allclose(warps.warped(images, knots), images, atol=1e-4)
    assert torch.allclose(warps.warped(images, knots + torch.tensor([0.25, 0]))[..., :-4], images[..., 4:], atol=1e-4)
    assert torch.allclose(warps.spline_basis(33)[33 * 16 + 16], torch.eye(25)[12], atol=1e-5)


def test_training_teaches_both_calculators_and_embeddings_that_agree():
    """So short a training varies with the processor and its threads, and the bounds leave room for that."""
    places = Places(np.repeat([0, 1], len(LEVELS)), np.tile(LEVELS, 2))
    options = training.DEFAULTS | {"side": 64, "epochs": 4, "pairs": 320, "batch_size": 16}
    model = training.train(np.concatenate([series(0), series(1)]), places, options, loop.Progress())
    trained, unseen = Trained(model, LungView(64), ""), series(2)

    scores = np.array([trained.similarities(view, unseen) for view in unseen])
    gaps = np.abs(LEVELS[:, None] - LEVELS)
    assert (scores[gaps <= 8].mean(axis=0) - scores[gaps >= 40].mean(axis=0) > [0.5, 0.03]).all()
    vectors = trained.describe(list(unseen))
    distances = cdist(vectors, vectors, "sqeuclidean")
    assert spearmanr(distances.ravel(), -scores.mean(axis=2).ravel())[0] > 0.6
    assert np.abs(1 - distances - scores.mean(axis=2))[gaps == 8].mean() < 0.35

    rows, random = np.arange(len(LEVELS)), np.random.default_rng(0)
    mined = training.Lessons(model, np.concatenate([series(0), series(1)]), places).of_like_contour(rows, random)
    assert places.unlike(rows)[rows, mined].all()
    assert np.abs(places.positions[mined] - LEVELS).mean() < gaps[gaps >= 20].mean() * 0.8


@SLOW
def test_the_papers_sizes_take_a_step():
    options = training.DEFAULTS | {"side": 512, "size": "full", "epochs": 1, "pairs": 8, "batch_size": 8}
    views = series(0, 512)
    model = training.train(views, Places(np.zeros(len(LEVELS), int), LEVELS), options, loop.Progress())
    assert sum(weights.numel() for weights in model.pairs.resnet.parameters()) == 11_173_376  # ResNet-18, two channels
    trained = Trained(model, LungView(512), "")
    assert np.isfinite(trained.similarities(views[0], views[:1])).all()
    assert trained.describe([views[0]]).shape == (1, 512)


def test_the_cluster_index_prunes_and_is_exact_for_a_metric():
    points = np.random.default_rng(0).random((300, 2))
    among, asked = cdist(points[20:], points[20:]), cdist(points[:20], points[20:])
    centres = exemplars(-among)
    index = ClusterIndex.build(centres, among[centres].argmin(axis=0), lambda row: among[row].take)
    for line in asked:
        scored = index.nearest(line.take, 5)
        assert len(scored) < len(line) / 2
        assert list(scored)[:5] == np.argsort(line)[:5].tolist()
        assert sorted(index.within(line.take, 0.15)) == np.flatnonzero(line <= 0.15).tolist()
