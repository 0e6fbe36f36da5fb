-- All alternatives with their exact values, as SQL for a statement that has the parameters of `measure`.
-- The planner takes a distance for as cheap as an addition, so the functions that run these lower parallel_setup_cost.
-- OFFSET '0' keeps a distance from being computed twice. Unquoted, the 0 is a cast, and bars parallel workers from the steps above.

-- The embedding column of the source row `s`, where it can stand for the descriptor's stored copies and so spare a join.
-- Null if a vector may lie in TOAST, which is slower than the join, if one was refused, or if nodes can do the work.
create or replace function cbidr_engine.embedding_sql(c cbidr_engine.collection, descriptor int) returns text
language plpgsql stable as $$
declare
    refused boolean;
begin
    if not exists (
        select from descriptors d, pg_class t, pg_attribute a
        where d.id = descriptor and d.reads = 'embedding' and d.recipe is null and d.queued and d.revision is null
          and t.oid = c.source and a.attrelid = c.source and a.attname = c.embedding::name and a.atttypid = 'vector'::regtype
          and (a.attstorage = 'p' or pg_relation_size(t.reltoastrelid) = 0)) then
        return null;
    end if;
    execute format('select exists (select from %s where descriptor = $1 and cause is not null)', store('skips', c.id))
    into refused using descriptor;
    return case when not refused then format('s.%I', c.embedding) end;
end $$;

-- The descriptors that a request compares by, each with its criteria's places, distances and query vectors, and its void rows.
-- Vectors and rows are given as parameters. Without a fusion, the request's descriptor is the one criterion.
create or replace function cbidr_engine.descriptors_compared(r cbidr_engine.request)
returns table (descriptor int, places bigint[], distances text[], vectors text[], stale text, one_of_several boolean)
language plpgsql stable as $$
begin
    if r.criteria is not null then
        return query
        select x.descriptor, array_agg(x.ordinality), array_agg(x.distance), array_agg(format('($9[%s]).vector', x.ordinality)),
               min(format('($9[%s]).stale', x.ordinality)) filter (where x.stale <> '{}'), count(*) over () > 1
        from unnest(r.criteria) with ordinality x where x.weight is not null and x.descriptor is not null group by x.descriptor;
    elsif (r.descriptor).id is not null then
        return query select (r.descriptor).id, array[1::bigint], array[r.distance], array[case when r.vector is not null then '$4' end],
                            case when r.stale <> '{}' then '$6' end, false;
    end if;
end $$;

-- On Citus, the join that brings one descriptor's distances to `criteria_sql`.
create or replace function cbidr_engine.node_join_sql(
    c cbidr_engine.collection, descriptor int, places bigint[], distances text[], vectors text[], stale text, with_absent boolean)
returns text
language plpgsql stable as $$
begin
    return (
        select format('join (select * from %s %s) d%s on d%3$s.id = s.%I',
                      string_agg(format('%s as x%2$s(id, x%2$s)', distances_sql(descriptor, distance, vector, null, stale), n), ' natural join '),
                      case when with_absent then format(
                          'union all select id %s from %s where descriptor = %s and cause is null %s',
                          repeat(', null', cardinality(places)), store('skips', c.id), descriptor, 'and id <> all(' || stale || ')') end,
                      descriptor, c.key)
        from unnest(places, distances, vectors) as x(n, distance, vector));
end $$;

-- `id`, `clinical`, `selected`, `grouped`, and `x1`, `x2`, … for the other criteria, null where the row lacks one.
-- Each descriptor is read once for all its distances.
create or replace function cbidr_engine.criteria_sql(r cbidr_engine.request) returns text
language plpgsql stable as $$
declare
    c collection := r.collection;
    key text := format('s.%I', c.key);
    d record;
    embedding text;
    distances text;
    columns text[] := array(  -- a row that shares no concept needs no counting
        select format('case when not s.%1$I::text[] && %2$s and %2$s <> ''{}'' then 1 else jaccard_term(%3$s, %2$s) end as x%4$s',
                      c.concepts, format('($9[%s]).concepts', x.ordinality), concepts_sql(c), x.ordinality)
        from unnest(r.criteria) with ordinality x where x.name = 'concepts' and x.weight is not null);
    joins text[];
    conditions text[] := array[key || ' is not null', case when r.own_id is not null then alternative_sql(r, key) end];
    described text[];
begin
    for d in select * from descriptors_compared(r) loop
        embedding := embedding_sql(c, d.descriptor);
        select string_agg(format(case when d.one_of_several then 'case when %s is not null then %s end as x%s' else '%2$s as x%3$s' end,
                                 v, case when vector is null then '0::float8' else distance_sql(distance, v, vector) end, n), ', ')
        into distances from unnest(d.places, d.distances, d.vectors) as x(n, distance, vector), coalesce(embedding, 'v') v;
        if embedding is not null then
            columns := columns || distances;
            conditions := conditions || (key || ' <> all(' || d.stale || ')');
            described := described || (embedding || ' is not null');
        else
            columns := columns || array(select format('d%s.x%s', d.descriptor, n) from unnest(d.places) n);
            -- OFFSET turns each vector into numbers before the join can copy it.
            joins := joins || case when is_distributed(d.descriptor)
                then node_join_sql(c, d.descriptor, d.places, d.distances, d.vectors, d.stale, d.one_of_several) else format(
                'join (select id, %s from (select id, v from %s %s) as stored %s offset ''0'') d%5$s on d%5$s.id = %6$s',
                distances, store('vectors', d.descriptor),
                case when d.one_of_several then format('union all select id, null from %s where descriptor = %s and cause is null',
                                                       store('skips', c.id), d.descriptor) end,
                'where id <> all(' || d.stale || ')', d.descriptor, key) end;
            described := described || format('d%s.x%s is not null', d.descriptor, d.places[1]);
        end if;
    end loop;
    return format('select %s::bigint as id, %s as clinical, %s as selected, %s as grouped, %s from only %s s %s where %s',
                  key, clinical_sql(r.attributes), selection_sql(r), coalesce(r.group_by, 'null::text'),
                  coalesce(nullif(array_to_string(columns, ', '), ''), '0::float8 as x1'), c.source, array_to_string(joins, ' '),
                  array_to_string(conditions || ('(' || array_to_string(described, ' or ') || ')'), ' and '));
end $$;

-- `id`, `image`, `clinical`, `selected` and `grouped`.
create or replace function cbidr_engine.alternatives_sql(r cbidr_engine.request) returns text
language plpgsql stable as $$
begin
    return format('select id, %s as image, clinical, selected, grouped from (%s) as measured offset ''0''',
                  case when r.criteria is null then 'x1' else '1 - score' end,
                  case when r.criteria is null then criteria_sql(r) else fused_sql(r) end);
end $$;

-- Of `rows`, which have `id` and `grouped`: the first k in this `ordering`, one for each group. Ties go by id.
create or replace function cbidr_engine.first_rows_sql(r cbidr_engine.request, rows text, ordering text) returns text
language plpgsql stable as $$
begin
    if r.group_by is not null then  -- a null groups with nothing
        rows := format('select distinct on (grouped, case when grouped is null then id end) * from (%s) as members '
                       'order by grouped, case when grouped is null then id end, %s, id', rows, ordering);
    end if;
    return format('select * from (%s) as candidates order by %s, id limit %s', rows, ordering, r.k);
end $$;
