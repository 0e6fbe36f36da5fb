-- The norms and extremes over all alternatives, without reading them all.

-- A request for bare distances: nothing selected, grouped or compared clinically.
create or replace function cbidr_engine.bare(r cbidr_engine.request) returns cbidr_engine.request
language plpgsql immutable as $$
begin
    r.k := 1;
    r.attributes := '[]';
    r.among := null;
    r.filter := null;
    r.group_by := null;
    r.own_patient := null;
    return r;
end $$;

-- The sum of squared distances to the rows in blocks, less the hidden. Null if rounding could spoil it.
create or replace function cbidr_engine.indexed_squares(i cbidr_engine.indexes, query vector, hidden bigint[])
returns float8
language plpgsql stable as $$
declare
    centred vector := query - (model_array(i.model, 'centre'))[1];
    total float8 := i.scatter + i.rows * l2_distance(centred, i.mean) ^ 2;
    left_out float8 := 0;
begin
    if hidden <> '{}' then
        execute format('select sum(distance ^ 2) from %s as stored', distances_sql(i.descriptor, 'euclidean', '$1', '$2'))
        into left_out using query, hidden;
    end if;
    return case when total - left_out > 0.25 * left_out + 1e-3 * i.rows * vector_norm(centred) ^ 2 + 1e-8 * i.churned_squares
                then total - left_out end;
end $$;

create or replace function cbidr_engine.profile_distances(r cbidr_engine.request, hidden bigint[])
returns cbidr_engine.profiles
language plpgsql stable as $$
declare
    result profiles;
begin
    execute format($sql$
        with gone as (select id, count(*)::int as rows from unnest($2) id group by 1)
        select array_agg(id), array_agg(rows), array_agg(distance),
               row(sum(rows * distance * distance), min(distance), max(distance))::spread
        from (select id, p.rows - coalesce(gone.rows, 0) as rows, %s as distance
              from %s p left join gone using (id) where p.rows > coalesce(gone.rows, 0) order by distance offset 0) as sorted
        $sql$, clinical_sql(r.attributes, profile_columns(r.attributes)), store('profiles', (r.descriptor).id))
    into result using r.attributes, (slots_of((r.descriptor).id, hidden, null)).profiles;
    return result;
end $$;
