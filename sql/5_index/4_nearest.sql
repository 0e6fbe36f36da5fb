-- The k nearest or farthest rows.

-- The distance of the k-th most extreme row, or null if the list has fewer.
create or replace function cbidr_engine.kth_distance(list cbidr_engine.shortlist, sign int, k int) returns float8
language plpgsql stable as $$
begin
    return (select sign * cost from best(list, array(select sign * unnest(list.image)), k) where rank = k);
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

-- Extends `list` until it holds the k most extreme selected rows. Null if seeds are too hard to find.
create or replace function cbidr_engine.extreme_rows(
    r cbidr_engine.request, p cbidr_engine.probe, list cbidr_engine.shortlist, indexed bigint)
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    seeds int := least(2 * r.k::bigint + 6, 1e6);
    blocks int := 4 + seeds / 8;
    radius float8;
    few bigint[];
    passed sieved;
begin
    for round in 1..20 loop
        list := extend(list, r, selected(r, (seeds_from_blocks(p, blocks)).ids, seeds));
        radius := euclidean_radius(r, kth_distance(list, p.sign, r.k));
        exit when radius is not null;
        few := case when round = 1 then few_selected(r, indexed) end;
        if few is not null then
            return extend(list, r, few);
        elsif blocks * (index_shape()).block_rows > indexed / 32 then
            return null;
        end if;
        blocks := blocks * 6;
        seeds := seeds * 6;
    end loop;

    passed := refine(p, places_within(p, reach(p.sign, p.scale, p.slack, radius)), reach(p.sign, p.scale, p.slack, radius));
    -- The best of the rest usually tighten the radius enough to spare most of the others.
    if cardinality(passed.ids) > 500 + 4 * seeds then
        list := extend(list, r, selected(r, passed.ids, seeds));
        radius := euclidean_radius(r, kth_distance(list, p.sign, r.k));
        passed.ids := passed.ids[:width_bucket(reach(p.sign, p.scale, p.slack, radius), passed.reaches)];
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
    if i.descriptor is null or cardinality(r.among) < 2000 then
        return null;
    end if;
    rest := exceptions(r);
    near := (probes(i, r.vector, rest.hidden)).near;
    if near.sign is null then
        return null;
    end if;
    return extreme_rows(r, near, measure(r, rest.loose), i.rows);
end $$;

-- Ids among which are all rows within the radius. Null where the index cannot serve.
create or replace function cbidr_engine.indexed_within(r cbidr_engine.request, radius float8) returns bigint[]
language plpgsql stable as $$
declare
    i indexes := usable_index(r);
    rest record;
    near probe;
    reach float8;
begin
    if i.descriptor is null then
        return null;
    end if;
    rest := exceptions(r);
    near := (probes(i, r.vector, rest.hidden)).near;
    reach := reach(1, near.scale, near.slack, least(euclidean_radius(r, radius), 1e30));
    return case when near.sign is not null then (refine(near, places_within(near, reach), reach)).ids || rest.loose end;
end $$;
