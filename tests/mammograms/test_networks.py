"""The three networks learn what they should."""

from itertools import product

import numpy as np
import pytest
import torch

from extractor_worker.extractors.mammogram.networks import Convolutional, Layer, Stack
from extractor_worker.learning import deep_features, loop
from extractor_worker.learning.deep_features import Lesson, contrastive_divergence, free_energy
from extractor_worker.training.mammograms import SIZES

LABELS = np.arange(16) % 2
SMALL = [16, 16, 16]


def pictures(seed):
    """Noise, with a brighter quarter whose place tells the label."""
    made = np.random.default_rng(seed).integers(0, 150, (16, 128, 128), np.uint8)
    made[LABELS == 0, :64, :64] += 60
    made[LABELS == 1, 32:96, 32:96] += 60
    return made


def lesson(epochs, labels=LABELS, rate=0.02, **progress):
    return Lesson(list(pictures(0)), labels, epochs, loop.Settings(0, 8, rate, 0), loop.Progress(**progress))


def states(units):
    return torch.tensor(list(product([0.0, 1.0], repeat=units)))


def test_the_papers_sizes():
    assert Convolutional()(torch.zeros(2, 128, 128, dtype=torch.uint8)).shape == (2, 1280)
    with torch.device("meta"):
        shapes = [tuple(layer.weight.shape) for layer in Stack(SIZES["paper"]).layers]
    assert shapes == [(7000, 16384), (3000, 7000), (1000, 3000)]


def test_free_energy_sums_over_the_hidden_states():
    torch.manual_seed(0)
    layer, visible, hidden = Layer(4, 3), states(4), states(3)
    with torch.no_grad():
        for tensor in (*layer.parameters(), layer.centre):
            tensor.normal_()
        coupling = layer.gain * (visible - layer.centre) @ layer.weight.T @ (hidden - 0.5).T
        odds = coupling + (visible @ layer.input_bias)[:, None] + hidden @ layer.bias
        assert torch.allclose(free_energy(layer, visible), -odds.logsumexp(1), atol=1e-5)
        assert torch.allclose(layer(visible), odds.softmax(1) @ hidden, atol=1e-5)
        assert torch.allclose(layer.down(hidden).sigmoid(), odds.T.softmax(1) @ visible, atol=1e-5)


def test_contrastive_divergence_makes_the_data_likely():
    torch.manual_seed(0)
    layer, visible, seen = Layer(6, 4), states(6), [0b111000, 0b000111]
    torch.nn.init.normal_(layer.weight)
    stage = loop.Stage("", 1, 200, lambda *_: contrastive_divergence(layer, visible[seen * 16]))
    loop.train(layer, [stage], loop.Settings(learning_rate=0.1, weight_decay=0), loop.Progress())
    assert (-free_energy(layer, visible)).softmax(0)[seen].sum() > 0.8  # by chance, 2 in 64


@pytest.mark.parametrize("method", ["cnn", "sae", "dbn"])
def test_features_part_the_labels_of_new_pictures(method):
    train = getattr(deep_features, f"train_{method}")
    network = train(lesson(2, rate=0.001)) if method == "cnn" else train(lesson(10), SMALL, 5)
    with torch.no_grad():
        features = network(torch.from_numpy(pictures(1)))
    distances, alike = torch.cdist(features, features).numpy(), LABELS[:, None] == LABELS
    assert distances[alike].max() < distances[~alike].min()


def test_fine_tuning_learns_labels_that_the_pictures_do_not_show():
    labels = np.arange(16) // 8
    features = deep_features.train_dbn(lesson(60, labels), SMALL, 2)(torch.from_numpy(pictures(0))).detach()
    distances, alike = torch.cdist(features, features).numpy(), labels[:, None] == labels
    assert 2 * distances[alike].mean() < distances[~alike].mean()


@pytest.mark.parametrize("train", [deep_features.train_sae, deep_features.train_dbn])
def test_training_resumes_to_the_same_network(train, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    checkpoints, later = [], []
    whole = train(lesson(2, keep=checkpoints.append), SMALL, 2).state_dict()
    resumed = train(lesson(2, keep=later.append, kept=checkpoints[2]), SMALL, 2).state_dict()
    assert len(later) == 5
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
