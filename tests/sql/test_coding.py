"""Bin edges: when they are fitted, and what they are."""

import pytest

from tests.support.engine import drain, refused


def edges(client, name="age"):
    return client.collections()[0]["coding"][name].get("edges")


@pytest.fixture
def fill(db):
    db.execute("create table cases (id serial primary key, v vector(1) default '[0]', age numeric, seen date)")
    return lambda ages: db.execute("insert into cases (age) select unnest(%s::numeric[])", [list(ages)])


def test_edges_are_fitted_again_only_when_the_rows_have_doubled(url, client, fill):
    client.attach("cases", embedding="v", clinical=["age"])
    assert edges(client) is None
    fill(range(10))
    drain(url)
    assert edges(client) == [2, 4, 6, 8]
    fill(range(10, 19))
    drain(url)
    assert edges(client) == [2, 4, 6, 8]
    fill([19])
    drain(url)
    assert edges(client) == [4, 8, 12, 16]
    assert client.search("cases", clinical={"age": 4}, among=[20])[0].terms == {"age": 0.75}


def test_until_there_are_edges_values_compare_by_equality(url, client, fill):
    fill([50, 50])
    client.attach("cases", embedding="v", clinical=["age"])
    drain(url)
    assert [client.search("cases", clinical={"age": age})[0].clinical_distance for age in (50, 51)] == [0, 1]


@pytest.mark.parametrize(("ages", "expected"), [([0] * 97 + [1, 2, 3], [1, 2, 3]), ([1, 2] * 9, [2])])
def test_a_few_values_each_get_a_bin(client, fill, ages, expected):
    fill(ages)
    client.attach("cases", embedding="v", clinical=["age"])
    assert edges(client) == expected


def test_given_edges_stay(url, client, fill):
    coding = {"age": {"bins": [40, 60]}, "seen": {"edges": ["2020-06-01"]}}
    client.attach("cases", embedding="v", clinical=["age", "seen"], coding=coding)
    fill(range(100))
    drain(url)
    client.attach("cases", label="age")
    assert (edges(client), edges(client, "seen")) == ([40, 60], ["2020-06-01"])


def test_a_table_of_clinical_data_alone_needs_no_worker(client, fill):
    fill([10, 20, 30])
    client.attach("cases", clinical=["age"])
    assert [(row.id, row.score) for row in client.search("cases", like_id=3)] == [(2, 1), (1, 0)]


def test_a_number_outside_float8_is_in_an_outer_bin(db, url, client, fill):
    client.attach("cases", embedding="v", clinical=["age"])
    fill(["1e400", "-1e400", "1e-400", "1", "2"])
    drain(url)
    found = client.search("cases", clinical={"age": 0})
    assert {row.id: row.clinical_distance for row in found} == {1: 1, 2: 0, 3: 0, 4: 0.5, 5: 1}


def test_members_of_a_set_compare_as_values(db, client):
    db.execute("create table cases (id int primary key, doses numeric[]); insert into cases values (1, '{1.0,2.50}')")
    client.attach("cases", clinical=["doses"])
    found = client.search("cases", clinical={"doses": [2.5, 1]}, filter={"doses": {"contains": [1]}})
    assert found[0].terms == {"doses": 0}
    with refused("22P02", "abc"):
        client.search("cases", clinical={"doses": ["abc"]})
