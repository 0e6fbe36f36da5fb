-- What the caller may see of a collection. Row policies call these, so that none names the user's table.

-- Whether the caller may read the columns at these positions; null positions are skipped.
create or replace function cbidr_engine.may_read(stored cbidr_engine.collections, positions int[], reader name default current_user)
returns boolean
language plpgsql stable parallel safe as $$
declare
    names text[] := watched_columns(stored.id, stored.source);
begin
    return names is not null
       and has_schema_privilege(reader, (select relnamespace from pg_class where oid = stored.source), 'usage')
       and (has_table_privilege(reader, stored.source, 'select') or not exists (
            select from unnest(positions) p where not has_column_privilege(reader, stored.source, names[p], 'select')));
end $$;

-- `roles` are among key, image, frame, region, embedding, label, concepts, patient and clinical.
-- `every_row` is about the caller, whoever the `reader` is.
create or replace function cbidr_engine.may_read(
    collection int, roles text[], every_row boolean, attribute int default null, reader name default current_user)
returns boolean
language plpgsql stable parallel safe set search_path from current as $$
declare
    stored collections;
begin
    select * into stored from collections where id = collection;
    return found and not (every_row and row_security_active(stored.source)) and may_read(stored, attribute || array(
        select (stored.positions->>role)::int from unnest(roles) role
        union all
        select (a->>'position')::int from jsonb_array_elements(stored.attributes) a where 'clinical' = any(roles)), reader);
end $$;

-- The columns that a descriptor's vectors give away. A trained one tells of the labels, unless it learned without them.
create or replace function cbidr_engine.descriptor_roles(d cbidr_engine.descriptors) returns text[]
language sql immutable parallel safe
return case d.reads when 'embedding' then '{key,embedding}'::text[] else '{key,image,frame,region}' end
    || case when d.recipe is not null and d.recipe->>'method' is distinct from 'wssln' then '{label,concepts}'::text[] end;

-- An index sums over all rows, and holds their clinical profiles and patients.
create or replace function cbidr_engine.index_roles(d cbidr_engine.descriptors) returns text[]
language sql immutable parallel safe
return cbidr_engine.descriptor_roles(d) || '{clinical,patient}'::text[];

create or replace function cbidr_engine.may_use_index(descriptor int) returns boolean
language plpgsql stable parallel safe set search_path from current as $$
begin
    return coalesce((select may_read(d.collection, index_roles(d), true) from descriptors d where d.id = descriptor), false);
end $$;

-- What is learned from a collection, or measured on it, tells of all its rows and columns.
create or replace function cbidr_engine.may_read_all(collection int) returns boolean
language sql stable parallel safe
return cbidr_engine.may_read(collection, '{key,image,frame,region,embedding,label,concepts,patient,clinical}'::text[], true);

-- Restricted, because the user's policy may give a parallel worker other rows.
create or replace function cbidr_engine.visible_keys(collection int) returns setof bigint
language plpgsql stable parallel restricted set search_path from current as $$
declare
    c collection := collection_by_id(collection);
begin
    return query execute format('select %I::bigint from only %s', c.key, c.source);
end $$;

-- PostgreSQL's own refusal would not name the column. Null names are skipped.
create or replace function cbidr_engine.check_readable(source regclass, names text[]) returns void
language plpgsql stable as $$
declare
    name text := (select min(x) from unnest(names) x where not has_column_privilege(source, x, 'select'));
begin
    if name is not null then
        raise insufficient_privilege using
            message = format('permission denied for column "%s" of %s', name, source),
            hint = format('Leave it out of the query, or have the owner run: GRANT SELECT (%I) ON %s TO %I;', name, source, current_user);
    end if;
end $$;

create or replace function cbidr_engine.owns(source regclass) returns boolean
language sql stable parallel safe
return coalesce((select pg_has_role(relowner, 'usage') from pg_class where oid = source), false);

create or replace function cbidr_engine.check_owner(source regclass) returns void
language plpgsql stable as $$
begin
    if not owns(source) then
        raise insufficient_privilege using
            message = format('must be owner of table %s', source),
            hint = 'A collection is set up by the owner of its table, as a member of cbidr_admin.';
    end if;
end $$;

-- True too under row security, if a policy gives the caller all rows and none takes any away.
create or replace function cbidr_engine.sees_every_row(source regclass) returns boolean
language sql stable
return not row_security_active(source) or (
    select coalesce(bool_or(polpermissive and pg_get_expr(polqual, polrelid) = 'true') and bool_and(polpermissive), false)
    from pg_policy
    where polrelid = source and polcmd in ('r', '*')
      and exists (select from unnest(polroles) role where role = 0 or pg_has_role(role, 'usage')));
