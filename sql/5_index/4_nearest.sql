-- The k nearest or farthest rows.

-- The distance of the k-th most extreme row, or null if the list has fewer.
create or replace function cbidr_engine.kth_distance(list cbidr_engine.shortlist, sign int, k int) returns float8
language plpgsql stable as $$
begin
    return (select sign * cost from best(list, array(select sign * unnest(list.image)), k) where rank = k);
end $$;

-- Whether listing the selected rows is likely to be quicker than meeting k of them in the index.
-- VOLATILE only because EXPLAIN must be; it reads no row.
create or replace function cbidr_engine.is_narrow(r cbidr_engine.request, indexed bigint) returns boolean
language plpgsql volatile as $$
declare
    few float8 := greatest(indexed * sqrt(r.k) / 1000, 2000);
    plan jsonb;
    expected float8;
begin
    if cardinality(r.among) < few then
        return true;
    elsif r.filter is null then
        return false;
    end if;
    execute format('explain (format json) select from only %s s where %s', (r.collection).source, r.filter)
    into plan using null::jsonb, r.operands;
    expected := plan #>> '{0,Plan,Plan Rows}';
    -- In the planner's units, about a page each: a listed row costs 3 to measure, and a neighbour that fails the filter 25.
    return (plan #>> '{0,Plan,Total Cost}')::float8 + 3 * expected < greatest(3 * few, 25.0 * r.k * indexed / greatest(expected, 1));
end $$;

-- All selected rows if they are few enough to read in full, and else null.
create or replace function cbidr_engine.few_selected(r cbidr_engine.request, indexed bigint) returns bigint[]
language plpgsql stable as $$
declare
    few int := greatest(indexed / 16, 500);
    ids bigint[] := case when selects(r) then selected(r, null, few + 1) end;
begin
    return case when cardinality(ids) <= few then ids end;
end $$;

-- Each of k results costs the index as much as a scan of about forty rows.
create or replace function cbidr_engine.wants_many(r cbidr_engine.request, indexed bigint) returns boolean
language sql immutable parallel safe
return r.k > greatest(indexed / 40, 100);

-- How many blocks to look in for the k most extreme rows. An approximate answer looks no further, so it takes more.
create or replace function cbidr_engine.blocks_for(r cbidr_engine.request, indexed bigint) returns int
language sql stable parallel safe
return least(4 + r.k / 8 + sqrt(indexed) * (r.k / 10::float8) ^ 0.3
             * case when r.approximate is not true then 0.04 when cbidr_engine.selects(r) then 0.4 else 0.2 end, 1e6);

-- Extends `list` until it holds the k most extreme selected rows. Null where a scan would be quicker.
create or replace function cbidr_engine.extreme_rows(r cbidr_engine.request, p cbidr_engine.probe, list cbidr_engine.shortlist)
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    seeds int := least(2 * r.k::bigint + 6, 1e6);
    blocks int := blocks_for(r, p.rows);
    sketches int := least(case when r.approximate then 5 else 3 end * seeds * case when selects(r) then 2 else 1 end, 1e7);
    ids bigint[];
    radius float8;
    few bigint[];
    passed sieved;
begin
    for round in 1..20 loop
        ids := selected(r, (likely_rows(p, blocks, sketches)).ids, seeds);
        list := extend(list, r, ids);
        radius := euclidean_radius(r, kth_distance(list, p.sign, r.k));
        if r.approximate and radius is not null and cardinality(ids) = seeds then
            return list;
        end if;
        exit when radius is not null and (round > 1 or not r.approximate);
        if round > 1 and sketches > p.rows / 48 then
            few := few_selected(r, p.rows);
            return case when few is not null then extend(list, r, few) end;
        end if;
        sketches := least(sketches * 4, 1e7);
        blocks := least(greatest(blocks * 2, sketches / 20), 1e6);
        seeds := least(seeds * 2, 1e6);
    end loop;

    passed := sift(p, radius);
    if passed.ids is null then
        return null;
    elsif cardinality(passed.ids) > 50 + 4 * seeds then  -- the best of them tighten the radius, and spare most of the others
        list := extend(list, r, selected(r, passed.ids, 2 * seeds));
        passed.ids := still_within(passed, p, euclidean_radius(r, kth_distance(list, p.sign, r.k)));
    end if;
    return extend(list, r, selected(r, passed.ids));
end $$;

-- For knn. Null where the plain path must serve.
create or replace function cbidr_engine.nearest_shortlist(r cbidr_engine.request) returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    i indexes := usable_index(r);
    rest record;
    near probe;
begin
    if i.descriptor is null or r.vector is null or wants_many(r, i.rows) or is_narrow(r, i.rows) then
        return null;
    end if;
    rest := exceptions(r);
    near := near_probe(i, probed(r), rest.hidden);
    if near.sign is null then
        return null;
    end if;
    return extreme_rows(r, near, measure(r, rest.loose));
end $$;

-- Ids among which are all rows within the radius. Null where the index cannot serve.
create or replace function cbidr_engine.indexed_within(r cbidr_engine.request, radius float8) returns bigint[]
language plpgsql stable as $$
declare
    i indexes := usable_index(r);
    rest record;
    near probe;
    ids bigint[];
begin
    if i.descriptor is null or r.vector is null then
        return null;
    end if;
    rest := exceptions(r);
    near := near_probe(i, probed(r), rest.hidden);
    ids := case when near.sign is not null then (sift(near, least(euclidean_radius(r, radius), 1e30))).ids end;
    return case when ids is not null then ids || rest.loose end;
end $$;
