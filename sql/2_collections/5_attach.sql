-- attach and detach.

create or replace function cbidr_engine.check_column(source regclass, role text, name text, types text[]) returns void
language plpgsql stable as $$
declare
    facts jsonb := case when name is not null then column_facts(source, name) end;
begin
    if not (facts->>'base' = any(types) or facts->>'family' = any(types)) then
        raise datatype_mismatch using
            message = format('column "%s" has type %s, which cannot be the %s', name, facts->>'base', role),
            hint = format('The %s can be %s.', role, regexp_replace(array_to_string(types, ', '), '_(\w+)', '\1[]', 'g'));
    end if;
end $$;

create or replace function cbidr_engine.choose_key(source regclass, key text) returns text
language plpgsql stable as $$
begin
    key := coalesce(key, (
        select a.attname from pg_index i join pg_attribute a on (a.attrelid, a.attnum) = (i.indrelid, i.indkey[0])
        where i.indrelid = source and i.indisprimary and i.indnkeyatts = 1));
    if key is null or column_facts(source, key)->>'base' not in ('int2', 'int4', 'int8') then
        raise invalid_table_definition using
            message = format('table %s needs a unique integer column as its key%s', source, ', and "' || key || '" is none'),
            hint = format('Run ALTER TABLE %s ADD COLUMN cbidr_id bigint GENERATED ALWAYS AS IDENTITY UNIQUE; '
                          'and pass key => ''cbidr_id''.', source);
    elsif not is_unique(source, key) then
        raise invalid_table_definition using
            message = format('key "%s" of %s is not unique', key, source),
            hint = format('Run: ALTER TABLE %s ADD UNIQUE (%I);', source, key);
    end if;
    return key;
end $$;

-- The column called image, or else the only bytea column.
create or replace function cbidr_engine.obvious_image(source regclass, region text) returns text
language sql stable
return (
    select coalesce(min(attname) filter (where attname = 'image'), case when count(*) = 1 then min(attname) end)
    from pg_attribute
    where attrelid = source and attnum > 0 and not attisdropped and attname is distinct from region
      and (atttypid = 'bytea'::regtype or attname = 'image'));

create or replace function cbidr_engine.check_columns(c cbidr_engine.collection, clinical text[]) returns void
language plpgsql stable as $$
begin
    if c.image is null and c.embedding is null and (
            clinical = '{}' or exists (select from pg_attribute where attrelid = c.source and atttypid = 'bytea'::regtype)) then
        raise invalid_parameter_value using
            message = format('cannot tell which column of %s holds the image', c.source),
            hint = 'Name it with image => ''column'', or name a vector column with embedding => ''column''.';
    end if;
    perform check_column(c.source, 'image', c.image, '{bytea,varchar,text}'),
            check_column(c.source, 'frame', c.frame, '{int2,int4,int8}'),
            check_column(c.source, 'region', c.region, '{box,circle,polygon,bytea,text}'),
            check_column(c.source, 'embedding', c.embedding, '{vector,halfvec}'),
            check_column(c.source, 'label', c.label, '{text,caseless,number}'),
            check_column(c.source, 'patient', c.patient, '{text,caseless,number}'),
            check_column(c.source, 'series', c.series, '{text,caseless,number}'),
            check_column(c.source, 'concepts', c.concepts, '{_text,_varchar}');
    if c.patient is not null and column_facts(c.source, c.patient) ? 'labels' then
        raise datatype_mismatch using
            message = format('column "%s" is an enum, which cannot be the patient', c.patient), hint = 'Use text or a number.';
    end if;
    if c.embedding is not null and (column_facts(c.source, c.embedding)->>'length')::int < 1 then
        raise invalid_table_definition using
            message = format('embedding column "%s" does not state its dimensions', c.embedding),
            hint = format('Run ALTER TABLE %s ALTER %I TYPE vector(n); with n the number of dimensions.', c.source, c.embedding);
    end if;
end $$;

-- What was learned from one label would rank by it, and tell of it, under another. So it is with concepts.
create or replace function cbidr_engine.check_nothing_learned(old cbidr_engine.collection, c cbidr_engine.collection) returns void
language plpgsql stable as $$
declare
    changed record;
begin
    select * into changed
    from (values ('label', old.label, c.label, 'descriptor'), ('concepts', old.concepts, c.concepts, 'tagging'))
        as roles(role, before, after, setting)
    where before is not null and before is distinct from after and (
        exists (select from descriptors
                where collection = old.id and state <> 'retired' and (recipe->>'method' = 'multilabel') = (role = 'concepts'))
        or exists (select from collections where id = old.id and tuned ? setting));
    if found then
        raise dependent_objects_still_exist using
            message = format('collection %s was tuned or trained on the %s "%s"', old.source, changed.role, changed.before),
            hint = 'First run cbidr tune --undo, and drop its trained descriptors with cbidr.drop_descriptor.';
    end if;
end $$;

create or replace function cbidr_engine.let_workers_read(source regclass, columns text[]) returns void
language plpgsql as $$
declare
    schema regnamespace := (select relnamespace from pg_class where oid = source);
begin
    execute format('revoke select on %s from cbidr_worker', source);
    if columns is null then
        return;
    end if;
    execute format('grant select (%s) on %s to cbidr_worker',
                   (select string_agg(quote_ident(name), ', ') from unnest(columns) name), source);
    if not has_schema_privilege('cbidr_worker', schema::oid, 'usage') then
        execute format('grant usage on schema %s to cbidr_worker', schema);
    end if;
end $$;

create or replace function cbidr_engine.unweighted(attributes jsonb) returns jsonb
language sql immutable parallel safe
return (select coalesce(jsonb_agg(a - '{name,weight,tuned,factor,declared}'::text[]), '[]') from jsonb_array_elements(attributes) a);

-- Writes the catalogue row and the triggers. `old` is null for a new collection.
create or replace function cbidr_engine.register(c cbidr_engine.collection, old cbidr_engine.collection, clinical text[])
returns void
language plpgsql as $$
declare
    watched text[] := array(
        select name
        from unnest(c.key || clinical || array[c.patient, c.image, c.frame, c.region, c.embedding, c.label, c.series, c.concepts])
            with ordinality as listed(name, n)
        where name is not null group by name order by min(n));
    new_positions jsonb := (
        select jsonb_object_agg(role, array_position(watched, to_jsonb(c)->>role))
        from unnest('{key,image,frame,region,embedding,label,patient,series,concepts}'::text[]) role
        where to_jsonb(c)->>role is not null);
    new_attributes jsonb := (
        select coalesce(jsonb_agg(a - 'name' || jsonb_build_object('position', array_position(watched, a->>'name')) order by n), '[]')
        from jsonb_array_elements(c.attributes) with ordinality as listed(a, n));
    void boolean := old.fault is not null or (c.key, c.image, c.frame, c.region, c.embedding)
        is distinct from (old.key, old.image, old.frame, old.region, old.embedding);
    recoded boolean := (clinical, c.patient) is distinct from (attribute_names(old.attributes), old.patient);
begin
    if old.id is null then
        insert into collections (source, positions, attributes) values (c.source, new_positions, new_attributes)
        returning id into c.id;
    elsif not void and watched = watched_columns(c.id, c.source) and exists (
            select from collections where id = c.id and positions = new_positions and attributes = new_attributes) then
        return;
    end if;
    -- The strongest lock first: raising it later could deadlock with a transaction that has read and now writes.
    execute format('lock table %s in %s mode', c.source, case when old.id is null then 'share row exclusive' else 'access exclusive' end);
    perform create_triggers(c, watched, clinical), let_workers_read(c.source, watched);
    update collections
    set last_names = watched, positions = new_positions, attributes = new_attributes, trigger_stamp = trigger_stamp(c.source, c.id),
        source_revision = source_revision + (void and old.id is not null)::int,
        coding_revision = coding_revision + (void or recoded or unweighted(attributes) <> unweighted(new_attributes))::int,
        label_revision = label_revision + ((c.label, c.concepts) is distinct from (old.label, old.concepts))::int,
        changes_until_refit = 0
    where id = c.id;
end $$;

create or replace function cbidr.attach(
    collection regclass, key text default null, image text default null, frame text default null,
    region text default null, embedding text default null, clinical text[] default null, label text default null,
    patient text default null, series text default null, concepts text default null, descriptors text[] default null,
    coding jsonb default null)
returns void
language plpgsql set search_path from current as $$
declare
    old cbidr_engine.collection;
    c cbidr_engine.collection;
    name text;
begin
    perform check_owner(collection);
    if table_fault(collection) is not null then
        raise wrong_object_type using
            message = format('cannot attach %s: %s', collection, table_fault(collection)),
            hint = 'Attach a plain, logged table.';
    end if;
    perform lock_upkeep(id), lock_collection(id) from collections where source = collection;
    perform forget_dropped_tables();
    select known.* into old from collections stored, inspect(stored) known where stored.source = collection;

    c := old;
    c.source := collection;
    c.key := choose_key(collection, coalesce(key, old.key));
    c.frame := nullif(coalesce(frame, old.frame), '');
    c.region := nullif(coalesce(region, old.region), '');
    c.embedding := nullif(coalesce(embedding, old.embedding), '');
    c.image := nullif(coalesce(image, old.image, case when c.embedding is null then obvious_image(collection, c.region) end), '');
    c.label := nullif(coalesce(label, old.label), '');
    c.patient := nullif(coalesce(patient, old.patient), '');
    c.series := nullif(coalesce(series, old.series), '');
    c.concepts := nullif(coalesce(concepts, old.concepts), '');
    clinical := coalesce(clinical, attribute_names(old.attributes));
    perform check_columns(c, clinical), check_nothing_learned(old, c);
    c.attributes := declare_attributes(collection, clinical, coding, old.attributes);
    perform register(c, old, clinical);
    c := collection_of(collection);

    perform remove_descriptor(c, d.name) from cbidr_engine.descriptors d
    where d.collection = c.id and d.state = 'active'
      and case d.reads when 'image' then c.image is null else c.embedding is distinct from old.embedding or c.embedding is null end;
    if descriptors is null and c.image is not null and not exists (
            select from cbidr_engine.descriptors d where d.collection = c.id and (d.reads = 'image' or old.image is not null)) then
        descriptors := '{mobilenetv2}';
    end if;
    if c.embedding is distinct from old.embedding then
        descriptors := descriptors || array_remove(array[c.embedding], null);
    end if;
    foreach name in array coalesce(descriptors, '{}') loop
        perform cbidr.add_descriptor(collection, name);
    end loop;
    if sees_every_row(collection) then
        perform refit_edges(c);
    end if;
end $$;
comment on function cbidr.attach is
    'Makes a table a collection. On an attached table it changes what is named, keeps the rest, and mends the triggers.';

create or replace function cbidr.detach(collection regclass) returns void
language plpgsql set search_path from current as $$
declare
    stored collections := registration(collection);
begin
    perform check_owner(collection);
    perform lock_upkeep(stored.id), lock_collection(stored.id), drop_triggers(collection), let_workers_read(collection, null);
    delete from collections where id = stored.id;
end $$;
comment on function cbidr.detach is 'Removes all that cbidr stored for a table, and its triggers. The rows stay.';
