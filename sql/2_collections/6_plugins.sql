-- Extractors from users' Python packages. A worker registers those that it has installed.

-- With a `problem` it did not load. It is then listed only so that adding it can tell why, and never over one that did.
create or replace function cbidr_engine.register_plugin(name text, dimensions int, signed boolean, version text, problem text)
returns void
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
begin
    if name !~ '^[a-z][a-z0-9_]{0,62}$' or name in ('id', 'auto', 'clinical', 'concepts', 'tune', 'tuned')
            or name in (select m.name from train_methods m union select e.name from extractors e where e.module <> 'plugins') then
        raise reserved_name using
            message = format('a plug-in cannot be called "%s"', name),
            hint = 'Give its entry point a name of lower-case letters, digits and underscores that cbidr does not use.';
    end if;
    insert into extractors as known (name, module, options, dimensions, distances, signed)
    values ($1, 'plugins', jsonb_strip_nulls(jsonb_build_object('name', $1, 'version', $4, 'problem', $5)), $2,
            '{euclidean,cityblock,chebyshev,canberra}'::text[] || case when not $3 then '{jeffrey}'::text[] end, $3)
    on conflict on constraint extractors_pkey do update
    set options = excluded.options, dimensions = excluded.dimensions, distances = excluded.distances, signed = excluded.signed
    where problem is null or known.options ? 'problem';
end $$;
