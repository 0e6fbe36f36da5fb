"""`cbidr.concepts` by retrieval, against brute force."""

import pytest
from scipy.spatial import distance as distances

from tests.support.engine import build_index, counting_reads, drain, refused
from tests.support.tagged import CONCEPTS, create_tagged, voted


@pytest.fixture
def rows(db, url):
    made = create_tagged(db)
    drain(url)
    return made


def small(client, url, *lists):
    """Row n lies at n on a line."""
    client.connection.execute("create table cases (id int primary key, v vector(1), tags varchar[])")
    for n, tags in enumerate(lists, 1):
        client.connection.execute("insert into cases values (%s, %s, %s)", [n, f"[{n}]", tags])
    client.attach("cases", embedding="v", concepts="tags")
    drain(url)


def scores(client, **arguments):
    return {tag.concept: tag.score for tag in client.concepts("cases", **arguments)}


@pytest.mark.parametrize("indexed", [False, True])
def test_the_vote_equals_brute_force(client, db, url, rows, indexed):
    if indexed:
        build_index(url)
    for query, k, among in [(0, 1, None), (7, 5, None), (20, None, None), (33, 1000, None), (41, 4, range(50, 99))]:
        with counting_reads(db) as reads:
            tags = client.concepts("cases", like_id=query, k=k, among=among, threshold=0)
        assert bool(reads["blocks"]) == (indexed and not among and k != 1000)
        expected, ids = voted(rows, query, k or 30, among=among)
        expected.pop(None, None)
        assert {tag.concept: tag.score for tag in tags} == pytest.approx(expected, abs=1e-5)
        assert [tag.ids for tag in tags] == [ids[tag.concept] for tag in tags]
        assert [tag.score for tag in tags] == sorted((tag.score for tag in tags), reverse=True)


@pytest.mark.parametrize("distance", ["cosine", "canberra", "braycurtis"])
def test_nearest_gives_the_concepts_of_the_nearest_row_that_has_a_list(client, rows, distance):
    for query in range(0, 60, 3):
        expected, ids = voted(rows, query, 1, getattr(distances, distance))
        tags = client.concepts("cases", like_id=query, method="nearest", distance=distance)
        assert {tag.concept: (tag.score, tag.ids) for tag in tags} == {c: (1, ids[c]) for c in expected if c}


def test_an_unknown_list_does_not_vote_and_an_empty_one_votes_for_no_tag(client, db, url):
    small(client, url, None, ["a", "a", None, "b"], ["b"])
    share = 2**-4 / (2**-4 + 3**-4)
    assert scores(client, like_vector=[0]) == pytest.approx({"a": share, "b": 1})
    db.execute("update cases set tags = '{}' where id = 1")  # shows at once
    assert scores(client, like_vector=[0]) == {}
    assert scores(client, like_vector=[0], threshold=0.06) == pytest.approx({"b": 1 - 1 / (1 + 2**-4 + 3**-4)})
    assert scores(client, like_vector=[2]) == {"a": 1, "b": 1}  # a twin outweighs all
    assert scores(client, like_id=2, method="nearest") == {}  # a tie goes by id
    assert scores(client, like_id=2, among=[]) == {}


def test_without_a_threshold_the_expected_f1_decides(client, url):
    small(client, url, ["a"], ["b"], ["c"], ["d"], ["a", "e"])
    # Midway between rows 1 and 2, both tags together expect 2/3, and either alone 1/2.
    assert list(scores(client, like_vector=[1.5])) == ["a", "b"]
    assert list(scores(client, like_vector=[1.3])) == ["a"]


def test_a_query_learns_nothing_from_its_own_row_or_patient(client, db, rows):
    db.execute("update cases set tags = '{own}' where patient = 0")
    client.configure("cases", {"criteria": [{"descriptor": "v"}, {"descriptor": "concepts", "weight": 9}]})
    expected = voted(rows, 0, 30)[0]
    assert scores(client, like_id=0, threshold=0) == pytest.approx({c: expected[c] for c in CONCEPTS}, abs=1e-5)
    (tag,) = client.concepts("cases", like_id=0, same_patient=True)
    assert (tag.concept, tag.ids, tag.trained_on) == ("own", [1], False)


def test_names_filters_and_settings(client, rows):
    client.set_vocabulary("cases", [{"concept": "=mass", "name": "Mass", "semantic_type": "Finding"}])
    best = client.concepts("cases", like_id=0, filter={"tags": {"contains": ["=mass"]}})[0]
    assert (best.concept, best.score, best.name, best.semantic_type) == ("=mass", 1, "Mass", "Finding")
    client.configure("cases", {"tagging": {"k": 3, "threshold": 0}})
    assert scores(client, like_id=4) == scores(client, like_id=4, k=3, threshold=0) != scores(client, like_id=4, k=9)
    client.configure("cases", {"tagging": {"method": "nearest"}})
    assert [client.concepts("cases", like_id=4, k=k, threshold=0)[0].method for k in (None, 9)] == ["nearest", "vote"]
    client.configure("cases", {"tagging": None})
    assert scores(client, like_id=4, threshold=0) == scores(client, like_id=4, k=30, threshold=0)


def test_bad_arguments(client, rows):
    for sqlstate, naming, arguments in [
        ("22023", "majority", {"method": "majority"}),
        ("22023", "1.5", {"threshold": 1.5}),
        ("22023", "NaN", {"threshold": float("nan")}),
        ("22023", "0", {"k": 0}),
        ("22023", "nearest", {"method": "nearest", "k": 5}),
        ("22023", "vote", {"method": "vote", "blend": 0.5}),
        ("42704", "no classifier", {"method": "blend"}),
        ("42704", '"v"', {"classifier": "v"}),
    ]:
        with refused(sqlstate, naming):
            client.concepts("cases", like_id=0, **arguments)
    with refused("22023", "depth"):
        client.configure("cases", {"tagging": {"depth": 3}})
    client.attach("cases", concepts="")
    with refused("55000", "no concepts column"):
        client.concepts("cases", like_id=0)
