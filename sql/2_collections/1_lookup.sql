-- From a table to its collection, with the columns under today's names.

create or replace function cbidr_engine.store(kind text, id int) returns text
language sql stable parallel safe
return format('cbidr_store.%I', kind || '_' || id);

-- Null unless `source` still carries this collection's trigger: a dropped table's number can be reused.
create or replace function cbidr_engine.watched_columns(collection int, source regclass) returns text[]
language plpgsql stable parallel safe as $$
begin
    return (
        select array_agg(a.attname::text order by listed.position)
        from pg_trigger t
        cross join unnest(t.tgattr::int2[]) with ordinality as listed(number, position)
        cross join lateral (
            select attname from pg_attribute where attrelid = t.tgrelid and attnum = listed.number offset 0
        ) a
        where t.tgrelid = source and t.tgname = 'cbidr_columns'
          and t.tgfoid = to_regproc(store('log_change', collection))
    );
end $$;

-- What cbidr makes of a type. "type" is what a value given as text is read as; an array has its "member"'s facts.
create or replace function cbidr_engine.type_facts(type_id regtype, modifier int) returns jsonb
language plpgsql stable parallel safe as $$
declare
    t record;
begin
    select typname, typtype, typcategory, typbasetype, typtypmod, typelem into t from pg_type where oid = type_id;
    if t.typtype = 'd' then
        return type_facts(t.typbasetype, t.typtypmod);
    end if;
    return jsonb_build_object(
        'base', t.typname, 'declared', format_type(type_id, -1), 'length', modifier,
        'family', case
            when t.typname in ('int2', 'int4', 'int8', 'numeric', 'float4', 'float8') then 'number'
            when t.typname in ('date', 'timestamp', 'timestamptz') then 'date'
            when t.typname = 'citext' then 'caseless'
            when t.typcategory in ('S', 'B', 'E') or t.typname = 'uuid' then 'text'
            when t.typname = 'bit' then 'bits'
            when t.typcategory = 'A' then 'set'
            else 'other' end,
        'type', case
            when t.typname in ('int2', 'int4', 'int8') then 'numeric'
            when t.typcategory = 'E' or t.typname = 'citext' then 'text'
            else format_type(type_id, -1) end)
    || case t.typcategory
        when 'A' then jsonb_build_object('member', type_facts(t.typelem, modifier) - 'declared')
        -- Renaming a label fires no trigger, so the labels are part of the coding.
        when 'E' then jsonb_build_object('labels', array(select enumlabel from pg_enum where enumtypid = type_id order by enumsortorder))
        else '{}' end;
end $$;

create or replace function cbidr_engine.column_facts(source regclass, name text) returns jsonb
language plpgsql stable parallel safe as $$
declare
    a record;
begin
    select atttypid, atttypmod into a from pg_attribute
    where attrelid = source and attname = name::name and attnum > 0 and not attisdropped;
    if not found then
        raise undefined_column using
            message = format('column "%s" of %s does not exist', name, source),
            hint = (select format('Its columns are %s.', string_agg(attname, ', ' order by attnum))
                    from pg_attribute where attrelid = source and attnum > 0 and not attisdropped);
    end if;
    return jsonb_build_object('name', name) || type_facts(a.atttypid, a.atttypmod);
end $$;

create or replace function cbidr_engine.is_unique(source regclass, name text) returns boolean
language plpgsql stable parallel safe as $$
begin
    return exists (
        select from pg_index i
        where i.indrelid = source and i.indisunique and i.indisvalid and i.indnkeyatts = 1 and i.indpred is null
          and i.indkey[0] = (select attnum from pg_attribute where attrelid = source and attname = name::name));
end $$;

-- Why the rows of a table can change without its triggers firing.
create or replace function cbidr_engine.table_fault(source regclass) returns text
language plpgsql stable parallel safe as $$
begin
    return (
        select case
            when relkind = 'p' or relispartition then 'it is partitioned, or a partition'
            when relkind <> 'r' then 'it is not an ordinary table'
            when relpersistence <> 'p' then 'it is temporary or unlogged'
            when exists (select from pg_inherits where source in (inhrelid, inhparent)) then 'it takes part in inheritance'
        end
        from pg_class where oid = source);
end $$;

-- Changes when a trigger is altered, or when one of its generated columns is rewritten by a new expression.
create or replace function cbidr_engine.trigger_state(t_xmin xid, source regclass, columns int2[]) returns text
language sql stable parallel safe
return t_xmin::text || case when cardinality(columns) = 0 then '' else coalesce((
    select string_agg(' ' || d.oid, '' order by d.oid)
    from pg_attrdef d join pg_attribute a on (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
    where d.adrelid = source and d.adnum = any(columns) and a.attgenerated <> ''), '') end;

create or replace function cbidr_engine.trigger_fault(stored cbidr_engine.collections) returns text
language plpgsql stable parallel safe as $$
begin
    return (
        select format('its trigger %s %s', stamp.key,
                      case when t.oid is null then 'was dropped'
                           when stamp.key = 'cbidr_columns' then 'was disabled, or a generated column was rewritten'
                           else 'is or was disabled' end)
        from jsonb_each(stored.trigger_stamp) stamp
        left join lateral (
            select oid, trigger_state(xmin, tgrelid, tgattr::int2[]) as state, tgenabled from pg_trigger
            where tgrelid = stored.source and tgname = stamp.key::name offset 0
        ) t on true
        -- After a restore the stamp names other oids or another cluster's, and says nothing until it is renewed.
        where t.tgenabled is distinct from 'A' or (stamp.value->>0 = t.oid::text and stamp.value->>1 <> t.state
                                                   and stamp.value->>2 = (select system_identifier::text from pg_control_system()))
        limit 1);
end $$;

-- A descriptor, a fusion and auto each take the place of the others that were set below.
create or replace function cbidr_engine.overridden(settings jsonb, above jsonb) returns jsonb
language sql immutable parallel safe
return case when above ?| '{descriptor,criteria,auto}' then settings - 'criteria' - 'auto' else settings end || above;

-- Reports what is wrong in `fault`, and raises nothing.
create or replace function cbidr_engine.inspect(stored cbidr_engine.collections) returns cbidr_engine.collection
language plpgsql stable parallel safe set search_path from current as $$
declare
    names text[] := watched_columns(stored.id, stored.source);
    c collection;
begin
    c.id := stored.id;
    c.source := stored.source;
    c.settings := jsonb_build_object('distance', 'euclidean', 'weights', '[0.5, 0.5]'::jsonb, 'descriptor',
        (select name from descriptors where collection = c.id order by place limit 1)) || stored.preset;
    c.untuned := overridden(c.settings, stored.configured);
    -- Tuned weights belong to the tuned descriptor with Euclidean distance, or to the tuned criteria.
    c.settings := case when stored.configured ? 'auto' or stored.configured->'descriptor' <> stored.tuned->'descriptor'
                         or (stored.configured->>'distance' <> 'euclidean' and not stored.tuned ? 'criteria')
                         or stored.configured->'criteria' <> coalesce(stored.tuned->'criteria', 'null') then c.untuned
                       else overridden(overridden(c.settings, stored.tuned - '{add,added,tagging}'::text[]), stored.configured) end;
    c.attributes := '[]';
    if names is null then
        c.fault := 'its triggers were dropped';
        names := array(select (select attname from pg_attribute where attrelid = c.source and attname = name::name and not attisdropped)
                       from unnest(stored.last_names) name);
    end if;
    select names[p.key], names[p.image], names[p.frame], names[p.region], names[p.embedding],
           names[p.label], names[p.patient], names[p.series], names[p.concepts]
    into c.key, c.image, c.frame, c.region, c.embedding, c.label, c.patient, c.series, c.concepts
    from jsonb_to_record(stored.positions)
        as p(key int, image int, frame int, region int, embedding int, label int, patient int, series int, concepts int);
    if c.patient is not null then
        c.patient_family := column_facts(c.source, c.patient)->>'family';
    end if;
    select coalesce(jsonb_agg(a || column_facts(c.source, names[(a->>'position')::int])
                              || jsonb_strip_nulls(jsonb_build_object('factor', coalesce(a->'weight', a->'tuned'))) order by n), '[]')
    into c.attributes
    from jsonb_array_elements(stored.attributes) with ordinality as listed(a, n)
    where names[(a->>'position')::int] is not null;
    c.fault := coalesce(c.fault, trigger_fault(stored), table_fault(c.source),
        case when not is_unique(c.source, c.key) then format('its key "%s" is no longer unique', c.key) end);
    return c;
end $$;

-- The row that describes an attached table.
create or replace function cbidr_engine.registration(source regclass) returns cbidr_engine.collections
language plpgsql stable parallel safe as $$
declare
    stored collections;
begin
    if source is null then
        raise null_value_not_allowed using message = 'the collection is null', hint = 'Name an attached table.';
    end if;
    select * into stored from collections c where c.source = registration.source;
    if found then
        return stored;
    elsif not has_any_column_privilege(source, 'select') then
        raise insufficient_privilege using
            message = format('permission denied for table %s', source),
            hint = format('Its owner can run: GRANT SELECT ON %s TO %I;', source, current_user);
    end if;
    raise undefined_object using
        message = format('table %s is not attached', source),
        hint = format('Run: SELECT cbidr.attach(%L);', source);
end $$;

create or replace function cbidr_engine.collection_of(source regclass) returns cbidr_engine.collection
language plpgsql stable parallel safe set search_path from current as $$
declare
    c collection := inspect(registration(source));
begin
    if c.fault is not null then
        raise object_not_in_prerequisite_state using
            message = format('collection %s may have missed changes: %s', source, c.fault),
            hint = format('Run SELECT cbidr.attach(%L); to restore its triggers and describe its rows again.', source);
    end if;
    return c;
end $$;

create or replace function cbidr_engine.collection_by_id(id int) returns cbidr_engine.collection
language sql stable parallel safe set search_path from current
return cbidr_engine.collection_of((select c.source from cbidr_engine.collections c where c.id = collection_by_id.id));

-- `role` is the argument of attach that names the column.
create or replace function cbidr_engine.check_named(source regclass, role text, name text) returns void
language plpgsql stable parallel safe as $$
begin
    if name is null then
        raise object_not_in_prerequisite_state using
            message = format('collection %s has no %s column', source, role),
            hint = format('Name it: SELECT cbidr.attach(%L, %s => ''column'');', source, role);
    end if;
end $$;

create or replace function cbidr_engine.descriptor_of(c cbidr_engine.collection, name text)
returns cbidr_engine.descriptors
language plpgsql stable parallel safe as $$
declare
    d descriptors;
begin
    select * into d from descriptors x where x.collection = c.id and x.name = descriptor_of.name and x.state = 'active';
    if not found then
        raise undefined_object using
            message = format('collection %s has no descriptor "%s"', c.source, name),
            hint = (select format('It has %s; cbidr.add_descriptor adds one.',
                                  coalesce(string_agg(x.name, ', ' order by x.id), 'none'))
                    from descriptors x where x.collection = c.id and x.state = 'active');
    end if;
    return d;
end $$;

-- The kinds of log entry that make a descriptor's vector void.
create or replace function cbidr_engine.voiding_changes(d cbidr_engine.descriptors) returns text[]
language sql immutable parallel safe
return array['row', d.reads];
