-- Whatever is fitted is an immutable, versioned row.

create or replace function cbidr_engine.add_model(
    collection int, kind text, parameters jsonb, descriptor int default null, attribute int default null)
returns bigint
language sql set search_path from current as $$
    insert into models (collection, kind, descriptor, attribute, parameters, version)
    select $1, $2, $4, $5, $3, 1 + coalesce(max(m.version), 0)
    from models m where (m.collection, m.kind, m.descriptor, m.attribute) is not distinct from ($1, $2, $4, $5)
    returning id
$$;

create or replace function cbidr_engine.add_model_array(model bigint, name text, lines vector[]) returns void
language sql set search_path from current as $$
    insert into model_arrays values ($1, $2, $3)
$$;

create or replace function cbidr_engine.model_array(model bigint, name text) returns vector[]
language plpgsql stable parallel safe set search_path from current as $$
begin
    return (select a.lines from model_arrays a where a.model = $1 and a.name = $2);
end $$;

-- The version that it replaces goes, with what was built on it.
create or replace function cbidr_engine.use_model(model bigint) returns void
language sql set search_path from current as $$
    delete from models old using models new
    where new.id = $1 and old.id <> new.id and old.in_use and (old.collection, old.kind, old.descriptor, old.attribute)
        is not distinct from (new.collection, new.kind, new.descriptor, new.attribute);
    update models set in_use = true where id = $1;
$$;
