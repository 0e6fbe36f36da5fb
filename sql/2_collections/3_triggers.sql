-- The triggers on the user's table. They only append to the change log.

-- Each collection has its own function, because a static NEW.key is many times faster than a dynamic one.
create or replace function cbidr_engine.log_function_body(collection int, key text) returns text
language sql stable
return format($body$
begin
    if new.%2$I is not null or tg_op = 'TRUNCATE' then
        insert into %1$s values (new.%2$I, tg_argv[0]);
    end if;
    if old.%2$I is not null and old.%2$I is distinct from new.%2$I then
        insert into %1$s values (old.%2$I, tg_argv[0]);
    end if;
    return null;
end$body$, cbidr_engine.store('log', collection), key);

create or replace function cbidr_engine.write_log_function(collection int, key text) returns void
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(hashtext('cbidr log function'), collection);
    execute format(
        'create or replace function %1$s() returns trigger language plpgsql '
        '    security definer set search_path = pg_catalog, pg_temp as %2$L;'
        'revoke all on function %1$s() from public;'
        'grant execute on function %1$s() to cbidr_admin',
        store('log_change', collection), log_function_body(collection, key));
end $$;

create or replace function cbidr_engine.wake_workers() returns void
language plpgsql as $$
begin
    -- A transaction that has notified cannot be prepared; polling serves such servers.
    if current_setting('max_prepared_transactions') = '0' then
        notify cbidr;
    end if;
end $$;

-- Once a statement: follows a renamed key, and wakes the workers.
create or replace function cbidr_engine.before_write() returns trigger
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    collection int := tg_argv[0];
    key text := (watched_columns(collection, tg_relid))[1];
begin
    if key is not null and log_function_body(collection, key)
            <> (select prosrc from pg_proc where oid = to_regproc(store('log_change', collection))) then
        perform write_log_function(collection, key);
    end if;
    perform wake_workers();
    return null;
end $$;

-- Values are compared, since UPDATE OF misses what a BEFORE trigger changes.
create or replace function cbidr_engine.changed_sql(columns text[]) returns text
language sql stable
return (
    select string_agg(format(
        case when current_setting('server_version_num')::int < 170000 then 'record_image_ne(row(old.%1$I), row(new.%1$I))'
        -- An image that keeps its place in TOAST need not be read.
        else '((pg_column_toast_chunk_id(old.%1$I) = pg_column_toast_chunk_id(new.%1$I)) is not true '
             'and record_image_ne(row(old.%1$I), row(new.%1$I)))' end, name), ' or ')
    from unnest(columns) name where name is not null);

create or replace function cbidr_engine.drop_triggers(source regclass) returns void
language plpgsql as $$
declare
    name text;
begin
    for name in select tgname from pg_trigger where tgrelid = source and tgname in (
        'cbidr_columns', 'cbidr_statement', 'cbidr_truncate', 'cbidr_rows',
        'cbidr_key', 'cbidr_image', 'cbidr_embedding', 'cbidr_details', 'cbidr_label')
    loop
        execute format('drop trigger %I on %s', name, source);
    end loop;
end $$;

-- `watched` starts with the key.
create or replace function cbidr_engine.create_triggers(c cbidr_engine.collection, watched text[], clinical text[])
returns void
language plpgsql as $$
declare
    t record;
    log_change text := store('log_change', c.id);
begin
    perform drop_triggers(c.source);
    for t in
        select * from (values
            -- Never fires: PostgreSQL keeps its column list through renames and dumps, and guards those columns.
            ('cbidr_columns', 'after update of ' || (select string_agg(quote_ident(w), ', ') from unnest(watched) w),
             'statement when (false)', log_change, 'all'),
            ('cbidr_statement', 'before insert or update or delete or truncate', 'statement',
             'cbidr_engine.before_write', c.id::text),
            ('cbidr_truncate', 'after truncate', 'statement', log_change, 'all'),
            ('cbidr_rows', 'after insert or delete', 'row', log_change, 'row')
        ) as fixed(name, event, scope, function, argument)
        union all
        select name, 'after update', format('row when (%s)', changed_sql(columns)), log_change, change
        from (values
            ('cbidr_key', array[c.key], 'row'),
            ('cbidr_image', array[c.image, c.frame, c.region], 'image'),
            ('cbidr_embedding', array[c.embedding], 'embedding'),
            ('cbidr_details', clinical || c.patient, 'details'),
            ('cbidr_label', array[c.label, c.concepts], 'label')
        ) as updates(name, columns, change)
        where changed_sql(columns) is not null
    loop
        execute format('create trigger %I %s on %s for each %s execute function %s(%L)',
                       t.name, t.event, c.source, t.scope, t.function, t.argument);
        execute format('alter table %s enable always trigger %I', c.source, t.name);
    end loop;
end $$;

create or replace function cbidr_engine.trigger_stamp(source regclass, collection int) returns jsonb
language sql stable
return (
    select jsonb_object_agg(tgname, jsonb_build_array(
        oid::text, cbidr_engine.trigger_state(xmin, tgrelid, tgattr::int2[]), cluster.system_identifier::text))
    from pg_trigger, pg_control_system() cluster
    where tgrelid = source
      and tgfoid in (to_regproc(cbidr_engine.store('log_change', collection)), 'cbidr_engine.before_write'::regproc));
