-- Concept tagging.

-- How a query is tagged. `blend` is the classifier's share in a score. A null threshold stands for the expected F1.
create type cbidr_engine.tagging as (
    method text,
    k int,
    threshold float8,
    descriptor text,
    distance text,
    classifier text,
    blend float8
);

-- A classifier's answer. `thresholds` is null unless it has its own.
create type cbidr_engine.prediction as (concepts text[], probabilities float8[], thresholds float8[], trained_on boolean);

create type cbidr.tag as (
    concept text,
    score float8,
    ids bigint[],
    name text,
    semantic_type text,
    method text,
    trained_on boolean
);

alter table cbidr_engine.evaluation_queries add column concepts text[], add column tags text[], add column concept_f1 float8;
