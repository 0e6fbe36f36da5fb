-- The nearest rows, and those within a radius: through the index if it serves, else by a scan.

-- Those of `ids`, or of all rows, that the distance's sieve lets through, the lowest bound first.
create or replace function cbidr_engine.scan_within(r cbidr_engine.request, radius float8, ids bigint[] default null) returns bigint[]
language plpgsql stable set parallel_setup_cost = 400 set parallel_tuple_cost = 0.01 as $$  -- far fewer pass than the planner guesses
begin
    if is_gated((r.descriptor).id) then
        return scan_within_gate(r, radius, ids);
    end if;
    execute pushed_down((r.descriptor).id, format($sql$
        select coalesce(array_agg(id order by bound), '{}') from (select $1 as q, $2 as radius, %s) as ball, lateral (%s) as passed
        $sql$, sieve_columns(r.distance, '$3'), sieve_sql(r.distance, format(
            case when ids is null then '%s' else '(select * from %s where id = any((select $4)::bigint[])) as listed' end,
            store('vectors', (r.descriptor).id)), 'ball')))
    into ids using r.vector, radius, sieve_for(r.distance, r.vector, radius), ids;
    return ids;
end $$;

-- Null where the plain path must serve.
create or replace function cbidr_engine.scanned_shortlist(r cbidr_engine.request) returns cbidr_engine.shortlist
language plpgsql stable set parallel_setup_cost = 400 as $$
declare
    sieved boolean := (distance_named(r.distance)).sieve is not null;
    wanted bigint := case when selects(r) or r.group_by is not null then 20 else 2 end * r.k::bigint + 20;
    seeds bigint[];
    last_seed float8;
    list shortlist;
    radius float8;
    passed bigint[];
begin
    -- Where the distance itself is slow, the nearest by cityblock give a first radius.
    select coalesce(array_agg(id), '{}'), max(distance) into seeds, last_seed
    from stored_nearest((r.descriptor).id, case when sieved then 'cityblock' else r.distance end, r.vector, wanted, '{}');
    list := measure(r, seeds);
    radius := kth_distance(list, 1, r.k);
    if cardinality(seeds) < wanted or (not sieved and radius < last_seed) then
        return list;
    elsif radius is null then
        return null;
    end if;
    passed := scan_within(r, radius);
    if cardinality(passed) > 4 * wanted then  -- the best of them tighten the radius, and spare most of the others
        list := extend(list, r, selected(r, passed, least(wanted, 1e6)::int));
        radius := kth_distance(list, 1, r.k);
        passed := scan_within(r, radius, passed);
    end if;
    return extend(list, r, passed);
end $$;

-- One statement does it all, where the source holds the vectors.
create or replace function cbidr_engine.nearest_in_source(r cbidr_engine.request) returns cbidr_engine.shortlist
language plpgsql stable set parallel_setup_cost = 400 as $$
declare
    list shortlist;
begin
    execute format('select array_agg(id), array_agg(x1) from (%s) as near',
                   first_rows_sql(r, format('select id, grouped, x1 from (%s) as measured where selected', criteria_sql(r)), 'x1'))
    into list.ids, list.image using r.attributes, r.operands, r.among, r.vector, null::bigint[], r.stale, r.own_id, r.own_patient;
    return list;
end $$;

-- A list that holds the k nearest selected rows.
create or replace function cbidr_engine.nearest(r cbidr_engine.request) returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    list shortlist;
    sieved boolean;
    few bigint[];
begin
    if r.all_stale then
        return list;
    elsif r.criteria is not null then
        select array_agg(id), array_agg(1 - score) into list.ids, list.image from best_fused(r);
        return list;
    end if;
    list := nearest_shortlist(r);
    if list.ids is not null and nodes_unchanged(r.descriptor) then
        return list;
    end if;
    sieved := (distance_named(r.distance)).sieve is not null;
    if not sieved and embedding_sql(r.collection, (r.descriptor).id) is not null then
        return nearest_in_source(r);
    end if;
    -- The scan's seeds would seldom hold k rows of a narrow selection.
    few := few_selected(r, case when sieved then 0 else (select reltuples::bigint from pg_class where oid = (r.collection).source) end);
    list := case when few is null then scanned_shortlist(r) else measure(r, few) end;
    return case when list.ids is null and few is null then measure(r, case when selects(r) then selected(r, null) end) else list end;
end $$;

-- Ids among which are all the selected rows within the radius; null for all rows.
create or replace function cbidr_engine.maybe_within(r cbidr_engine.request, radius float8) returns bigint[]
language plpgsql stable as $$
declare
    ids bigint[];
begin
    if r.criteria is not null then
        return null;
    end if;
    ids := coalesce(few_selected(r, 0), indexed_within(r, radius));
    return case when ids is not null and nodes_unchanged(r.descriptor) then ids else scan_within(r, radius) end;
end $$;
