-- What the method wssln reads and writes.

-- A seeded sample that keeps series whole.
create or replace function cbidr_engine.slices_of(collection int, at_most int, seed int)
returns table (id bigint, patient text, series text)
language plpgsql stable set search_path from current as $$
declare
    c cbidr_engine.collection := collection_for_worker(collection);
begin
    return query execute format($sql$
        with slices as (select s.%1$I::bigint as id, %2$s as patient, %3$s as series from only %4$s s where s.%1$I is not null)
        select * from slices order by hashtextextended(concat(patient, '/', series), $2), id limit $1
        $sql$, c.key, patient_sql(c), case when c.series is null then 'null::text' else group_sql(c, 'series') end, c.source)
    using at_most, seed;
end $$;

-- As if the owner, who asked for the training, had configured it. The one criterion is for cbidr.fuse;
-- cbidr.search serves it from the index. What was configured or tuned before gives way only to `overrule`.
create or replace function cbidr_engine.use_descriptor(collection int, name text, overrule boolean) returns void
language sql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
    update collections
    set configured = overridden(configured - 'distance', jsonb_build_object(
        'descriptor', d.name, 'criteria', jsonb_build_array(jsonb_build_object('descriptor', d.name))))
    from collection_by_id($1) c, descriptor_of(c, $2) d
    where collections.id = $1
      and ($3 or (not (configured || tuned) ?| '{descriptor,distance,auto}' and criteria_in_force(c) is null))
$$;

-- Whether a search that names no descriptor uses this one.
create or replace function cbidr_engine.is_in_use(collection int, name text) returns boolean
language sql stable set search_path from current as $$
    select not c.settings ? 'auto'
       and coalesce(criteria_in_force(c), jsonb_build_array(c.settings)) @> jsonb_build_array(jsonb_build_object('descriptor', $2))
    from collection_by_id($1) c
$$;
