-- Linking a collection to a PACS. The owner's condition and join become a view, the selection.

create or replace function cbidr_engine.link_object(kind text, collection int) returns text
language sql stable
return format('cbidr_links.%I', kind || '_' || collection);

-- A step holds its view and then the link's row, and removing a link takes them in the other order.
create or replace function cbidr_engine.lock_link(collection int) returns void
language sql
return pg_advisory_xact_lock(hashtext('cbidr link'), collection);

-- Also on insert, so that nothing which another role has put under these names is taken for the link's.
create or replace function cbidr_engine.clear_link_objects() returns trigger
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp set client_min_messages = warning as $$
declare
    collection int := coalesce(new.collection, old.collection);
begin
    execute format('drop materialized view if exists %s cascade; drop view if exists %s cascade',
                   link_object('step', collection), link_object('selection', collection));
    return null;
end $$;

create or replace trigger clear after insert or delete on cbidr_engine.links
for each row execute function cbidr_engine.clear_link_objects();

create or replace function cbidr_engine.is_owned_by_caller(relation regclass) returns boolean
language sql stable
return coalesce((select pg_get_userbyid(relowner) = current_user from pg_class where oid = relation), false);

-- The label and the clinical columns. As in attach, those of a collection stay unless others are named.
create or replace function cbidr_engine.wanted_columns(source regclass, label text, clinical text[]) returns text[]
language plpgsql stable set search_path from current as $$
declare
    old cbidr_engine.collection;
begin
    select known.* into old from collections stored, inspect(stored) known where stored.source = wanted_columns.source;
    return array_append(coalesce(clinical, attribute_names(old.attributes)), coalesce(label, old.label));
end $$;

-- Where both sides have a wanted column, the joined table's is taken. That table is named with its schema, since the
-- query is read under the caller's search_path.
create or replace function cbidr_engine.link_selection_sql(pacs text, condition text, joined regclass, join_on text[], wanted text[])
returns text
language plpgsql stable set search_path from current as $$
declare
    instances regclass := instances_view((archive_named(pacs)).name);
    theirs text[] := array(
        select distinct name from unnest(wanted) name
        where has_column(joined, name) and name not in ('patient_id', 'study_uid', 'series_uid', 'sop_instance_uid'));
begin
    if (joined is null) <> (coalesce(cardinality(join_on), 0) = 0) then
        raise invalid_parameter_value using
            message = 'a join needs both a table and its columns',
            hint = 'Give joined => ''table'' with join_on => ''{study_uid}'', or other columns that it shares with the instances.';
    elsif theirs && '{id,image,seq,version}' then
        raise duplicate_column using
            message = format('the columns id, image, seq and version cannot come from %s', joined),
            hint = 'Join a view that gives the column another name.';
    end if;
    perform column_facts(joined, name), column_facts(instances, name) from unnest(join_on) name;
    return format($sql$
        select %s from %s instances %s
        where instances.image is not null
          and coalesce(instances.modality, '') not in (
              'SR', 'PR', 'KO', 'DOC', 'REG', 'FID', 'RWV', 'AU', 'ECG', 'HD', 'RTSTRUCT', 'RTPLAN', 'RTRECORD')
          and (%s
        )$sql$,
        (select string_agg(format('instances.%I', attname), ', ' order by attnum) from pg_attribute
         where attrelid = instances and attnum > 0 and attname <> all(theirs))
        || coalesce((select string_agg(format(', joined.%I', name), '') from unnest(theirs) name), ''),
        instances,
        'left join ' || (pg_identify_object('pg_class'::regclass, joined, 0)).identity
        || ' joined using (' || (select string_agg(quote_ident(name), ', ') from unnest(join_on) name) || ')',
        coalesce(condition, 'true'));
end $$;

-- Attaches the table and records the link. Returns the name that its selection is to have.
create or replace function cbidr_engine.start_link(source regclass, pacs text, descriptors text[]) returns text
language plpgsql set search_path from current as $$
declare
    linked int;
begin
    if not is_owned_by_caller(source) then
        raise insufficient_privilege using
            message = format('must be the very owner of table %s', source),
            hint = 'A link runs with its owner''s rights. SET ROLE to the owner, or choose another name.';
    elsif not (has_column(source, 'image') and has_column(source, 'seq') and is_unique(source, 'sop_instance_uid')) then
        raise duplicate_table using
            message = format('table %s exists, and was not made by a link', source), hint = 'Choose another name.';
    end if;
    perform cbidr.attach(source, image => 'image', descriptors => descriptors);
    linked := (registration(source)).id;
    perform lock_link(linked);
    delete from links where collection = linked;
    insert into links (collection, archive) values (linked, (archive_named(pacs)).id);
    return link_object('selection', linked);
end $$;

create or replace function cbidr_engine.finish_link(source regclass, label text, clinical text[]) returns void
language plpgsql set search_path from current as $$
declare
    linked int := (registration(source)).id;
    addition text;
begin
    for addition in
        select format('%I %s', attname, format_type(atttypid, atttypmod)) from pg_attribute
        where attrelid = link_object('selection', linked)::regclass and attnum > 0 and not has_column(source, attname) order by attnum
    loop
        execute format('alter table %s add %s', source, addition);
    end loop;
    perform cbidr.attach(source, label => label, clinical => clinical, patient => 'patient_id', series => 'series_uid', descriptors => '{}');
    execute format('create materialized view %s as select cbidr_engine.link_step(%s) with no data', link_object('step', linked), linked);
    if current_setting('server_version_num')::int >= 170000 then
        execute format('grant maintain on %s to cbidr_worker', link_object('step', linked));
    end if;
    perform cbidr.sync_pacs(source);
end $$;

-- The table's name and the condition are read under the caller's search_path, so this qualifies every name.
create or replace function cbidr.link_pacs(
    collection text, pacs text, condition text default null, joined regclass default null, join_on text[] default null,
    label text default null, clinical text[] default null, descriptors text[] default null)
returns regclass
language plpgsql as $$
declare
    name text := (select pg_catalog.string_agg(pg_catalog.quote_ident(part), '.') from pg_catalog.unnest(pg_catalog.parse_ident(collection)) part);
    selection text := cbidr_engine.link_selection_sql(
        pacs, condition, joined, join_on, cbidr_engine.wanted_columns(pg_catalog.to_regclass(name), label, clinical));
begin
    if name is null then
        raise null_value_not_allowed using message = 'the collection is null', hint = 'Name the table to make.';
    elsif pg_catalog.to_regclass(name) is null then
        execute pg_catalog.format(
            'create table %1$s (id bigint generated always as identity primary key, image text not null, '
            'sop_instance_uid text not null unique, seq bigint); create index on %1$s (seq)', name);
    end if;
    execute pg_catalog.format('create view %s as %s', cbidr_engine.start_link(name::regclass, pacs, descriptors), selection);
    perform cbidr_engine.finish_link(name::regclass, label, clinical);
    return name::regclass;
end $$;
comment on function cbidr.link_pacs is
    'Makes a collection of the PACS''s instances that meet a condition, which workers keep in step. On a linked table it replaces the link.';

create or replace function cbidr_engine.link_of(source regclass) returns int
language plpgsql stable set search_path from current as $$
declare
    linked int := (registration(source)).id;
begin
    perform check_owner(source);
    if not exists (select from links where collection = linked) then
        raise undefined_object using
            message = format('collection %s is not linked to a PACS', source), hint = 'cbidr.pacs_links lists those that are.';
    end if;
    return linked;
end $$;

create or replace function cbidr.sync_pacs(collection regclass, quick boolean default false) returns void
language plpgsql set search_path from current as $$
declare
    linked int := link_of(collection);
begin
    update links l
    set asked = clock_timestamp(), asked_fully = (asked is not null and asked_fully) or quick is not true,
        next_round = case when quick then next_round else '-infinity' end
    where l.collection = linked;
    perform wake_workers();
end $$;
comment on function cbidr.sync_pacs is
    'Asks the worker to compare a linked collection with its PACS or, if quick, only to take what is new. cbidr.wait waits for it.';

create or replace function cbidr.unlink_pacs(collection regclass) returns void
language plpgsql set search_path from current as $$
declare
    linked int := link_of(collection);
begin
    perform lock_link(linked);
    delete from links l where l.collection = linked;
end $$;
comment on function cbidr.unlink_pacs is 'Stops following the PACS. The table stays a collection, with its rows.';
