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

-- Whether a role may have the viewer follow references into this PACS or, without one, to files.
create or replace function cbidr_engine.may_refer(role oid, pacs text, file_roles text[]) returns boolean
language sql stable set search_path from current as $$
    select case when pacs is not null then is_allowed(role, pacs) else exists (
        select from pg_roles r, pg_namespace n
        where n.nspname = 'cbidr_engine' and (r.oid = n.nspowner or r.rolname = any(file_roles)) and pg_has_role(role, r.oid, 'usage')) end
$$;

-- For a reference that the signed-in role has read from this column. As for the worker, the table's owner must be allowed
-- its target. So must a role that could have written it: the viewer gives the picture, where the worker gives a vector.
create or replace function cbidr_engine.check_reference(source bigint, place int, pacs text, file_roles text[]) returns void
language plpgsql stable set search_path from current as $$
declare
    owner oid := (select relowner from pg_class where oid = source::oid);
    own_roles oid[] := array(select oid from pg_roles where pg_has_role(session_user, oid, 'member'));
    lacking name;
    why text;
begin
    if may_refer(owner, pacs, file_roles) is not true then
        lacking := pg_get_userbyid(owner);
        why := 'owns';
    elsif (select bool_or(has_column_privilege(role, source::oid, place::int2, 'insert, update'))
                  and not bool_or(may_refer(role, pacs, file_roles)) from unnest(own_roles) role) then
        lacking := session_user;
        why := 'may write the references of';
    else
        return;
    end if;
    raise insufficient_privilege using
        message = format('role %I %s %s, and is not allowed %s', lacking, why, source::oid::regclass,
                         coalesce('the PACS "' || pacs || '"', 'the linked files')),
        hint = case when pacs is null then format('Whoever runs the viewer can allow it: cbidr serve --files-for %s', lacking)
                    else format('Whoever registered it can allow it: GRANT SELECT ON cbidr_pacs.%I TO %I;', pacs, lacking) end;
end $$;
