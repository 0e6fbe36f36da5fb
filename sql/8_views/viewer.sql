-- What the viewer builds its forms from.

-- The columns that the caller may read, less those that are not fit to show.
create or replace function cbidr_engine.shown_columns(source regclass) returns table (name text, type text, family text)
language sql stable set search_path from current as $$
    select attname, facts->>'base', facts->>'family'
    from pg_attribute, type_facts(atttypid, atttypmod) facts
    where attrelid = source and attnum > 0 and not attisdropped and has_column_privilege(attrelid, attnum, 'select')
      and facts->>'base' not in ('bytea', 'vector', 'halfvec', 'sparsevec')
    order by attnum
$$;

create or replace function cbidr_engine.suited_distances(source regclass) returns table (descriptor text, distances text[])
language sql stable set search_path from current as $$
    select d.name, array(select x.name from distances x where suits(d, x) order by x.name)
    from descriptors d where d.collection = (registration(source)).id and d.state = 'active'
$$;
