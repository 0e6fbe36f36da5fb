-- The tables and the view made for each collection and descriptor.
-- A table's owner changes the catalogue under its row policies; these definer triggers then do the DDL.

-- Readers see the rows that they see in the source, if they may read the columns in `roles`.
-- Under a row policy, what the `voiding` changes have outdated is hidden too: it may date from when the row was.
create or replace function cbidr_engine.create_store(
    name text, columns text, collection int, roles text[], by_row boolean, voiding text[] default null)
returns void
language plpgsql as $$
declare
    visible text := format('(select cbidr_engine.may_read(%s, %L::text[], true))', collection, roles);
begin
    if by_row then
        visible := format(
            '%s or ((select cbidr_engine.may_read(%2$s, %3$L::text[], false)) '
            'and (id is null or id in (select cbidr_engine.visible_keys(%2$s))) %4$s)', visible, collection, roles,
            case when voiding is not null then format(
                'and (id in (select l.id from %s l where l.change = any(%L) or l.id is null)) is false',
                store('log', collection), voiding) end);
    end if;
    execute format(
        'create table %1$s (%2$s) with (autovacuum_vacuum_scale_factor = 0.02);'
        'alter table %1$s enable row level security;'
        'revoke all on %1$s from public;'
        'grant select on %1$s to cbidr_reader;'
        'grant select, insert, update, delete%4$s on %1$s to cbidr_worker;'
        'create policy readers on %1$s for select to cbidr_reader using (%3$s);'
        'create policy workers on %1$s to cbidr_worker using (true)',
        name, columns, visible,
        case when current_setting('server_version_num')::int >= 170000 then ', maintain' end);
end $$;

create or replace function cbidr_engine.pgvector_type(name text) returns text
language sql stable
return (select format('%s.%I', extnamespace::regnamespace, name) from pg_extension where extname = 'vector');

create or replace function cbidr_engine.descriptor_view(collection int) returns regclass
language sql stable
-- It is the one view in schema cbidr that depends on the log.
return (
    select min(r.ev_class)::regclass
    from pg_depend d join pg_rewrite r on r.oid = d.objid join pg_class v on v.oid = r.ev_class
    where d.classid = 'pg_rewrite'::regclass and d.refclassid = 'pg_class'::regclass
      and d.refobjid = to_regclass(cbidr_engine.store('log', collection)) and v.relnamespace = 'cbidr'::regnamespace);

create or replace function cbidr_engine.drop_descriptor_view(collection int) returns void
language plpgsql as $$
begin
    if descriptor_view(collection) is not null then
        execute format('drop view %s', descriptor_view(collection));
    end if;
end $$;

-- One descriptor's column in the view, and its rows. From Citus come the ids, and a vector only where it is asked for.
create or replace function cbidr_engine.view_part(d cbidr_engine.descriptors, out value text, out rows text)
language plpgsql stable as $$
begin
    if d.revision is null then
        value := format('d%s.v', d.id);
        rows := store('vectors', d.id);
    else
        value := format('cbidr_engine.stored_vector(%1$s, d%1$s.id)::%2$s(%3$s)', d.id, pgvector_type('vector'), d.dimensions);
        rows := format('(select id from cbidr_engine.stored_distances(%s, null, null, null, null) '
                       'where (select cbidr_engine.may_read(%s, %L::text[], false)))', d.id, d.collection, descriptor_roles(d));
    end if;
end $$;

create or replace function cbidr_engine.write_descriptor_view(stored cbidr_engine.collections) returns void
language plpgsql as $$
declare
    existing text := descriptor_view(stored.id);
    name text := coalesce(existing, (select format('cbidr.%I', relname || '_descriptors') from pg_class
                                     where oid = stored.source and octet_length(relname::text) <= 51));
    definition text;
begin
    if name is null or (existing is null and to_regclass(name) is not null) then
        name := format('cbidr.%I', 'descriptors_' || stored.id);
    end if;
    select format('select id %s from (select null::bigint as id where false) as none %s '
                  'where (select (cbidr_engine.collection_by_id(%s)).id is not null) '
                  'and not exists (select from %s where id is null)',
                  string_agg(format(', %s as %I', part.value, d.name), '' order by d.place),
                  string_agg(format(
                      ' full join (select * from %s x where not exists '
                      '(select from %s l where l.id = x.id and l.change = any(%L))) d%s using (id)',
                      part.rows, store('log', stored.id), voiding_changes(d), d.id), ''),
                  stored.id, store('log', stored.id))
    into definition from descriptors d, view_part(d) part where d.collection = stored.id and d.state = 'active';
    definition := format('create or replace view %s with (security_invoker) as %s', name, definition);
    begin
        perform execute_here(definition);
    exception when invalid_table_definition then  -- a column has gone
        perform execute_here(format('drop view %s; %s', name, definition));
    end;
    execute format('revoke all on %1$s from public; grant select on %1$s to cbidr_reader', name);
end $$;

create or replace function cbidr_engine.store_collection() returns trigger
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    d descriptors;
begin
    if tg_op = 'INSERT' then
        -- A null id means that everything stored is void.
        perform create_store(store('log', new.id),
            'id bigint, change text not null, at timestamptz not null default statement_timestamp()', new.id, '{key}', true);
        perform create_store(store('pending', new.id),
            'id bigint, descriptor int, job bigint not null, at timestamptz not null default now(), primary key (id, descriptor)',
            new.id, '{key}', true);
        execute format('create index on %s (job)', store('pending', new.id));
        -- A null cause means that there was nothing to describe.
        perform create_store(store('skips', new.id),
            'id bigint, descriptor int, cause text, at timestamptz not null default now(), primary key (id, descriptor)',
            new.id, '{key}', true);
        -- Who may read a descriptor must see its skips, or a scan would rank the wrong rows; nobody else may.
        execute format(
            'create policy by_descriptor on %s as restrictive for select to cbidr_reader using ('
            '(select pg_has_role(''cbidr_worker'', ''usage'')) or descriptor in (select d.id from cbidr_engine.descriptors d '
            'where d.collection = %s and cbidr_engine.may_read(d.collection, cbidr_engine.descriptor_roles(d), false)))',
            store('skips', new.id), new.id);
        perform execute_here(format('select write_log_function(%s, ''id'')', new.id));  -- the real key goes in once the triggers exist
        perform write_descriptor_view(new);
    elsif tg_op = 'DELETE' then
        perform drop_descriptor_view(old.id);
        execute format('drop table %s, %s, %s cascade; drop function %s() cascade',
            store('log', old.id), store('pending', old.id), store('skips', old.id), store('log_change', old.id));
    else
        if exists (select from jobs j join job_kinds k on k.name = j.kind
                   where j.collection = new.id and j.state = 'running' and k.lane = 'long') then
            raise object_in_use using
                message = format('a job is learning from %s just now', new.source),
                hint = 'Attach when it has ended; cbidr.jobs shows it, and cbidr.cancel ends it.';
        end if;
        perform execute_here(format('select write_log_function(%s, %L)', new.id, (watched_columns(new.id, new.source))[1]));
        if new.source_revision <> old.source_revision then
            execute format('insert into %s values (null, ''all'')', store('log', new.id));
        end if;
        if new.label_revision <> old.label_revision then
            delete from models where collection = new.id and kind = 'calibration';
        end if;
        if new.coding_revision <> old.coding_revision then
            delete from models where collection = new.id and kind in ('sketch', 'edges', 'calibration');
            for d in select * from descriptors where collection = new.id loop
                perform drop_index_tables(d.id);
                perform create_index_tables(d, new.attributes);
                perform distribute_descriptor(d.id);
            end loop;
        end if;
    end if;
    perform wake_workers();
    return null;
end $$;

create or replace trigger store after insert or delete or update of source_revision, coding_revision
on cbidr_engine.collections for each row execute function cbidr_engine.store_collection();

create or replace function cbidr_engine.store_descriptor() returns trigger
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    stored collections;
begin
    select * into stored from collections where id = coalesce(new.collection, old.collection);
    if tg_op = 'INSERT' then
        perform create_store(store('vectors', new.id),
            format('id bigint primary key, v %s(%s) storage %s not null', pgvector_type('vector'), new.dimensions,
                   case when new.dimensions <= 2000 then 'plain' else 'external' end),  -- what fits a page
            new.collection, descriptor_roles(new), true, voiding_changes(new));
        -- Tells at once whether a distance for amounts may be used.
        execute format('create index on %s (id) where cbidr_engine.has_negatives(v)', store('vectors', new.id));
        perform create_index_tables(new, stored.attributes);
        if new.recipe is not null then  -- the rows that it was trained on
            perform create_store(store('trained', new.id), 'id bigint primary key', new.collection, descriptor_roles(new), true);
        end if;
        perform distribute_descriptor(new.id);
    end if;
    if stored.id is not null then
        perform write_descriptor_view(stored);
    end if;
    if tg_op = 'DELETE' then
        if stored.id is null then  -- the collection is going, and its view must go first
            perform drop_descriptor_view(old.collection);
        else
            execute format('delete from %s where descriptor = $1', store('pending', stored.id)) using old.id;
            execute format('delete from %s where descriptor = $1', store('skips', stored.id)) using old.id;
        end if;
        execute 'drop table ' || concat_ws(', ', store('vectors', old.id), to_regclass(store('revisions', old.id)),
                                           case when old.recipe is not null then store('trained', old.id) end);
        perform drop_index_tables(old.id);
    end if;
    perform wake_workers();
    return null;
end $$;

create or replace trigger store after insert or delete or update of state
on cbidr_engine.descriptors for each row execute function cbidr_engine.store_descriptor();
