-- A descriptor's vectors, for statements that join them with other tables. On one server the SQL names their table.
-- On Citus it calls a function, which sends a plain statement to the nodes; the joins stay on the coordinator.
-- `ids` is SQL for an array, or null for all rows.

-- The sub-select hides the array from the planner, which would weigh each element.
create or replace function cbidr_engine.wanted_sql(ids text) returns text
language sql immutable parallel safe
return coalesce('id = any((select ' || ids || ')::bigint[])', 'true');

create or replace function cbidr_engine.stored_vectors(descriptor int, ids bigint[]) returns table (id bigint, v vector)
language plpgsql stable strict as $$
begin
    if is_gated(descriptor) then
        return query select * from stored_vectors_gate(descriptor, ids);
    else
        return query execute format('select id, v from %s where id = any($1)', store('vectors', descriptor)) using ids;
    end if;
end $$;

-- `id` and `v`.
create or replace function cbidr_engine.vectors_sql(descriptor int, ids text) returns text
language sql stable parallel safe
return case when cbidr_engine.is_distributed(descriptor) then format('stored_vectors(%s, %s)', descriptor, ids)
            else format('(select id, v from %s where %s)', cbidr_engine.store('vectors', descriptor), cbidr_engine.wanted_sql(ids)) end;

create or replace function cbidr_engine.stored_vector(descriptor int, id bigint) returns vector
language plpgsql stable strict set search_path from current as $$
declare
    v vector;
begin
    execute case when is_distributed(descriptor) then 'select v from stored_vectors($2, array[$1])'
                 else format('select v from %s where id = $1', store('vectors', descriptor)) end
    into v using id, descriptor;
    return v;
end $$;

-- Without a query, every distance is 0. None is computed for the rows in `void`, whose vectors may not suit it.
create or replace function cbidr_engine.distances_here_sql(descriptor int, distance text, query text, ids text, void text) returns text
language plpgsql stable parallel safe as $$
begin
    return format('select id, %s as distance from %s where %s %s',
                  case when query is null then '0::float8' else distance_sql(distance, 'v', query) end,
                  store('vectors', descriptor), wanted_sql(ids), 'and id <> all(' || void || ')');
end $$;

create or replace function cbidr_engine.stored_distances(descriptor int, metric text, query vector, ids bigint[], void bigint[])
returns table (id bigint, distance float8)
language plpgsql stable set search_path from current as $$
begin
    if is_gated(descriptor) then
        return query select * from stored_distances_gate(descriptor, metric, query, ids, void);
    else
        return query execute distances_here_sql(descriptor, metric, case when query is not null then '$1' end,
                                                case when ids is not null then '$2' end, case when void <> '{}' then '$3' end)
        using query, ids, void;
    end if;
end $$;

-- `id` and `distance`.
create or replace function cbidr_engine.distances_sql(descriptor int, distance text, query text, ids text, void text default null)
returns text
language plpgsql stable parallel safe as $$
begin
    return case when is_distributed(descriptor)
        then format('stored_distances(%s, %L, %s)', descriptor, distance, array_to_string(array[query, ids, void], ', ', 'null'))
        else '(' || distances_here_sql(descriptor, distance, query, ids, void) || ')' end;
end $$;

create or replace function cbidr_engine.stored_nearest(descriptor int, metric text, query vector, wanted bigint, void bigint[])
returns table (id bigint, distance float8)
language plpgsql stable as $$
begin
    if is_gated(descriptor) then
        return query select * from stored_nearest_gate(descriptor, metric, query, wanted, void);
    else
        return query execute format('select id, %s from %s %s order by 2, 1 limit $2', distance_sql(metric, 'v', '$1'),
                                    store('vectors', descriptor), case when void <> '{}' then 'where id <> all($3)' end)
        using query, wanted, void;
    end if;
end $$;

-- The rows whose vector is void by the change log.
create or replace function cbidr_engine.void_rows(d cbidr_engine.descriptors) returns bigint[]
language plpgsql stable parallel safe as $$
declare
    ids bigint[];
begin
    execute format('select array(select id from %s where change = any($1))', store('log', d.collection))
    into ids using voiding_changes(d);
    return ids;
end $$;

create or replace function cbidr_engine.count_vectors(descriptor int, void bigint[], out count bigint)
language plpgsql stable as $$
begin
    if is_gated(descriptor) then
        count := count_vectors_gate(descriptor, void);
    else
        execute format('select count(*) from %s where id <> all($1)', store('vectors', descriptor)) into count using void;
    end if;
end $$;

create or replace function cbidr_engine.any_negatives(descriptor int, void bigint[], out negative boolean)
language plpgsql stable set enable_seqscan = off as $$
begin
    if is_gated(descriptor) then
        negative := any_negatives_gate(descriptor, void);
    else
        execute format('select min(id) is not null from %s where has_negatives(v) and id <> all($1)', store('vectors', descriptor))
        into negative using void;
    end if;
end $$;
