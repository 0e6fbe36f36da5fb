"""Wrong arguments get a standard SQLSTATE, the offending value and a hint. Right ones mean what the docs say."""

import pytest

from tests.support.engine import drain, one, refused


@pytest.fixture
def cases(db, url, client):
    db.execute(
        "create table cases (id int primary key, v vector(2), age int, sex varchar(1), flags bit(2), "
        "tags jsonb, dose real)"
    )
    db.execute(
        """insert into cases values (1, '[0,0]', 30, 'f', '00', '{"a": 1}', 0.1),
           (2, '[1,0]', 60, 'm', '11', '{"a": 2}', 0.2), (3, null, 45, 'f', null, null, null),
           (4, '[1e30,0]', 45, 'f', null, null, null), (5, '[5,0]', null, null, null, null, 'NaN')"""
    )
    client.attach("cases", embedding="v", clinical=["age", "sex", "flags", "dose"])
    drain(url)
    db.execute("insert into cases values (6, '[2,2]')")


WRONG_SEARCHES = [
    ("", "22023", "nothing to search by"),
    (", clinical => '{\"age\": null}'", "22023", "nothing to search by"),
    (", like_id => 1, like_vector => '[1,1]'", "22023", "more than one"),
    (", like_id => 77", "P0002", "77"),
    (", like_id => 6", "55000", "row 6 of cases is still waiting"),
    (", like_id => 3", "55000", "nothing to describe"),
    (", like_id => 4", "55000", "overflow"),
    (", like_upload => 77", "P0002", "77"),
    (", like_vector => '[1,2,3]'", "22000", "3 dimensions"),
    (", like_vector => '[1e30,0]'", "22000", "1e+30"),
    (", like_id => 1, k => 0", "22023", "k is 0"),
    (", like_id => 1, weights => '{-1,2}'", "22023", "{-1,2}"),
    (", like_id => 1, weights => '{0,0}'", "22023", "{0,0}"),
    (", like_id => 1, weights => '{NaN,1}'", "22023", "NaN"),
    (", like_id => 1, weights => '{null,1}'", "22023", "NULL"),
    (", like_id => 1, weights => '{1,1,1}'", "22023", "{1,1,1}"),
    (", like_id => 1, descriptor => 'sift'", "42704", "sift"),
    (", like_id => 1, distance => 'taxi'", "42704", "taxi"),
    (", like_id => 1, group_by => 'patient'", "22023", "patient"),
    (", like_id => 1, clinical => '{\"height\": 1}'", "22023", "height"),
    (", like_id => 1, clinical => '[1]'", "22023", "[1]"),
    (', like_id => 1, clinical => \'{"age": "old"}\'', "22P02", "old"),
    (', like_id => 1, clinical => \'{"sex": ["f"]}\'', "22P02", '["f"]'),
    (', like_id => 1, clinical => \'{"flags": "101"}\'', "22P02", "101"),
    (", like_id => 1, filter => '{\"height\": 1}'", "42703", "height"),
    (', like_id => 1, filter => \'{"age": {"near": 1}}\'', "22023", "near"),
    (', like_id => 1, filter => \'{"age": [1, "1); drop table cases; --"]}\'', "22P02", "drop table"),
    (', like_id => 1, filter => \'{"age": {"contains": 1}}\'', "22023", "age"),
    (", like_id => 1, filter => '\"age > 1\"'", "22023", "age > 1"),
]


def test_wrong_searches(db, cases):
    for arguments, sqlstate, naming in WRONG_SEARCHES:
        with refused(sqlstate, naming):
            db.execute(f"select * from cbidr.search('cases'{arguments})")


WRONG_SET_UPS = [
    ("attach('keyless')", "42P16", "keyless"),
    ("attach('keyless', key => 'n')", "42P16", '"n"'),
    ("attach('parted')", "42809", "partitioned"),
    ("attach('a_view')", "42809", "a_view"),
    ("attach('t')", "22023", "which column"),
    ("attach('t', image => 'photo')", "42703", "photo"),
    ("attach('t', image => 'age')", "42804", "age"),
    ("attach('t', embedding => 'loose')", "42P16", "loose"),
    ("attach('t', image => 'a', clinical => '{b}')", "42804", "bytea"),
    ("attach('t', image => 'a', clinical => '{age,age}')", "22023", "{age,age}"),
    ("attach('t', image => 'a', descriptors => '{sift}')", "42704", "sift"),
    ("attach('t', image => 'a', clinical => '{age}', coding => '{\"sex\": {}}')", "22023", "sex"),
    (
        "attach('t', image => 'a', clinical => '{age}', coding => '{\"age\": {\"edges\": [5, 3]}}')",
        "22023",
        "[5, 3]",
    ),
    ("attach('t', image => 'a', clinical => '{age}', coding => '{\"age\": {\"bins\": 1}}')", "22023", "bins"),
    (
        "attach('t', image => 'a', clinical => '{age}', coding => '{\"age\": \"ordered\"}')",
        "22023",
        "ordered",
    ),
    ("attach('t', image => 'a', clinical => '{age}', coding => '{\"age\": \"set\"}')", "22023", "set"),
    ("detach('t')", "42704", "not attached"),
    ("add_descriptor('cases', 'resnet50')", "22023", "no image column"),
    ("drop_descriptor('cases', 'resnet50')", "42704", "resnet50"),
    ("configure('cases', '{\"colour\": 1}')", "22023", "colour"),
    ("configure('cases', '{\"weights\": [1, -1]}')", "22023", "-1"),
    ("configure('cases', '{\"weights\": \"even\"}')", "22023", "even"),
    ("configure('cases', '{\"descriptor\": \"sift\"}')", "42704", "sift"),
    ("configure('cases', '{\"attribute_weights\": {\"age\": -2}}')", "22023", "-2"),
    ("submit('cases', 'bake')", "22023", "bake"),
    ("distance('taxi', '[1]', '[2]')", "42704", "taxi"),
    ("distance('euclidean', '[1]', '[2,3]')", "22000", "1 dimensions with 2"),
    ("distance('hamming', B'1', B'10')", "22000", "1 dimensions with 2"),
    ("topsis('{1,2}')", "22023", "{1,2}"),
    ("topsis('{{1,NaN}}')", "22023", "NaN"),
]


def test_wrong_set_ups(db, cases):
    db.execute(
        "create table keyless (n int, image bytea); create view a_view as table keyless;"
        "create table parted (id int primary key, image bytea) partition by range (id);"
        "create table t (id int primary key, a bytea, b bytea, age int, loose vector)"
    )
    for call, sqlstate, naming in WRONG_SET_UPS:
        with refused(sqlstate, naming):
            db.execute(f"select cbidr.{call}")
    assert one(db, "select count(*) from cbidr.collections") == 1


def test_values_are_read_as_their_column_would_be(client, cases):
    def terms(**clinical):
        return {row.id: row.terms for row in client.search("cases", clinical=clinical)}

    assert terms(dose=0.1) == {1: {"dose": 0}, 5: {"dose": 0.5}, 2: {"dose": 1}}  # NaN is unknown
    assert terms(sex="female")[1] == {"sex": 1}  # not cut to varchar(1)
    assert terms(age="59.5", flags="01")[2] == {"age": 0.5, "flags": 1}


def test_filters(client, cases):
    def ids(**filter):
        return [row.id for row in client.knn("cases", like_vector=[0, 0], filter=filter)]

    assert ids() == [1, 2, 5]
    assert ids(age={"gte": 30.5}) == ids(tags={"contains": {"a": 2}}) == ids(sex={"contains": "m"}) == [2]
    assert ids(sex={"ne": "f"}) == ids(age=[60, None]) == ids(dose={"gt": 0.1}) == [2, 5]
    assert ids(sex={"ne": None}) == [1, 2]
    assert ids(sex=[]) == ids(sex="f' or true --") == []


def test_an_argument_overrides_what_was_configured(client, cases):
    settings = {"weights": [3, 1], "distance": "hamming", "attribute_weights": {"sex": 4}}
    assert client.configure("cases", settings)["weights"] == [3, 1]
    row = client.search("cases", like_vector=[5, 1], clinical={"sex": "f"}, among=[2])[0]
    assert (row.weights, row.distance, row.image_distance, row.clinical_distance) == (
        [0.75, 0.25],
        "hamming",
        1,
        4,
    )
    row = client.search("cases", like_id=1, weights=[1, 1e-300], distance="euclidean")[0]
    assert (row.weights, row.distance) == ([1, 0], "euclidean")
    client.configure("cases", dict.fromkeys(settings))
    assert client.search("cases", like_id=1)[0].weights == [0.5, 0.5]
    assert client.collections()[0]["coding"]["sex"]["weight"] == 1
