import numpy as np
import pytest
from pymcdm.methods import TOPSIS
from pymcdm.normalizations import vector_normalization
from scipy.spatial import distance

from tests.support.engine import one


def test_topsis_equals_pymcdm(client):
    random = np.random.default_rng(0)
    for _ in range(20):
        matrix = random.uniform(0.1, 9, (random.integers(2, 30), random.integers(2, 6)))
        weights, benefit = random.dirichlet(np.ones(matrix.shape[1])), random.random(matrix.shape[1]) < 0.5
        expected = TOPSIS(vector_normalization)(matrix, weights, np.where(benefit, 1, -1), validation=False)
        found = client.topsis(matrix, 7 * weights, benefit=benefit.tolist())
        assert [row.id - 1 for row in found] == np.argsort(-expected).tolist()
        np.testing.assert_allclose([row.score for row in found], np.sort(expected)[::-1], atol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "ranking"),
    [
        ([[3, 4]], [(1, 1)]),
        ([[0, 2], [0, 1], [0, 1]], [(2, 1), (3, 1), (1, 0)]),
        ([[1e300, 1e-300], [1e-300, 0]], [(2, 1), (1, 0)]),
        ([], []),
    ],
)
def test_topsis_at_the_edges(client, matrix, ranking):
    assert [(row.id, row.score) for row in client.topsis(matrix)] == ranking


def test_distances_equal_scipy(db, client):
    a, b = np.random.default_rng(1).integers(0, 3, (2, 50))
    assert client.distance("euclidean", a, b) == pytest.approx(distance.euclidean(a, b))
    assert client.distance("hamming", a, b) == pytest.approx(distance.hamming(a, b))
    assert (
        client.distance("hamming", "10110", "00111") == one(db, "select cbidr.distance('hamming', B'11', B'00')") == 2
    )
