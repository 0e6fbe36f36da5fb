-- When upkeep is due, and the housekeeping that needs an owner's rights.

-- 'build', 'pack' or null.
create or replace function cbidr_engine.index_work(d cbidr_engine.descriptors) returns text
language plpgsql stable as $$
declare
    i indexes;
    loose bigint;
    arriving boolean;
begin
    select * into i from indexes where descriptor = d.id;
    execute format('select (select count(*) from %s), exists (select from %s where descriptor = $1)',
                   store('tail', d.id), store('pending', d.collection))
    into loose, arriving using d.id;
    return case
        -- Below this size a plain scan is as quick.
        when i.descriptor is null then case when loose >= 2000 then 'build' end
        when i.coding <> coding_of(collection_by_id(d.collection)) or i.churned_squares > 1e6 * i.squares then 'build'
        -- Blocks packed from a few arrivals are wide, and are seldom skipped.
        when i.churned_rows + loose > greatest(i.rows * case when arriving then 0.5 else 0.1 end, 500) then 'build'
        when loose >= (case when arriving then 960 else 192 end) then 'pack' end;
end $$;

create or replace function cbidr_engine.due_index_work(collection int) returns table (descriptor int, work text)
language sql stable set search_path from current as $$
    select * from (select d.id, index_work(d) as work from descriptors d
                   where d.collection = $1 and d.state = 'active' and d.queued offset 0) as checked
    where work is not null
$$;

create or replace function cbidr_engine.ready_versions(collection int) returns setof cbidr_engine.descriptors
language plpgsql stable as $$
begin
    return query execute format(
        'select * from descriptors d where d.collection = $1 and d.state = ''building'' and d.queued '
        'and not exists (select from %s where descriptor = d.id) and d.id not in (select descriptor from unfitted($1))',
        store('pending', collection))
    using collection;
end $$;

-- Earlier versions that were kept for trained descriptors which have gone since.
create or replace function cbidr_engine.unused_versions(collection int) returns setof text
language sql stable set search_path from current as $$
    select d.name from descriptors d
    where d.collection = $1 and d.state = 'active' and d.name = kept_name(d) and dependent_of(d.id) is null
$$;

create or replace function cbidr_engine.needs_upkeep(collection int) returns boolean
language plpgsql stable as $$
declare
    changed boolean;
begin
    execute format('select exists (select from %s)', store('log', collection)) into changed;
    return changed
        or exists (select from descriptors d where d.collection = $1 and not d.queued)
        or exists (select from collections c where c.id = $1 and c.changes_until_refit <= 0)
        or exists (select from ready_versions(collection))
        or exists (select from outgrown_fits(collection))
        or exists (select from unused_versions(collection))
        or exists (select from due_index_work(collection));
end $$;

create or replace function cbidr_engine.is_due(test text, collection int) returns boolean
language plpgsql stable strict as $$
declare
    due boolean;
begin
    execute format('select cbidr_engine.%I($1)', test) into due using collection;
    return due;
end $$;

-- Writers only append to the log, so it is the workers that queue the engine's own jobs.
-- A kind that comes after upkeep is not looked at until that is done.
create or replace function cbidr_engine.schedule_upkeep() returns void
language plpgsql set search_path from current set lock_timeout = '100ms' as $$
declare
    stored collections;
    k job_kinds;
    wanted boolean;
begin
    for stored in select * from collections loop
        begin
            continue when (inspect(stored)).fault is not null;
            for k in select * from job_kinds where due is not null order by priority loop
                wanted := exists (select from jobs j where j.collection = stored.id and j.kind = k.name
                                    and j.submitted_by is null and j.state in ('queued', 'running'));
                if not wanted and is_due(k.due, stored.id) then
                    insert into jobs (collection, kind) values (stored.id, k.name) on conflict do nothing;
                    wanted := true;
                end if;
                exit when wanted and k.name = 'upkeep';
            end loop;
        exception when lock_not_available or undefined_table or foreign_key_violation or insufficient_privilege then
            null;  -- it is being changed or detached just now, and must not hold up the others
        end;
    end loop;
end $$;

-- A new version takes over when no row is pending. The old one stays a little for searches under way or,
-- as a descriptor of its own, for as long as a trained one is computed from it.
create or replace function cbidr_engine.activate_versions(collection int) returns void
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    d descriptors;
    former descriptors;
begin
    perform remove_descriptor(collection_by_id(collection), name) from unused_versions(collection) name;
    perform lock_collection(collection);
    for d in select * from ready_versions(collection) loop
        select * into former from descriptors x where x.collection = d.collection and x.name = d.name and x.state = 'active';
        continue when not found;
        if dependent_of(former.id) is null then
            update descriptors set state = 'retired', retired = now() where id = former.id;
        else
            update descriptors
            set name = kept_name(former), place = (select max(x.place) + 1 from descriptors x where x.collection = d.collection)
            where id = former.id;
        end if;
        update descriptors set state = 'active' where id = d.id;
    end loop;
end $$;

create or replace function cbidr_engine.forget_dropped_tables() returns void
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp set lock_timeout = '1s' as $$
declare
    dead int;
begin
    for dead in select id from collections c where not exists (select from pg_class where oid = c.source and relkind = 'r') loop
        begin
            delete from collections where id = dead;
        exception when dependent_objects_still_exist or lock_not_available then
            null;  -- someone's view or session still uses it; a later sweep tries again
        end;
    end loop;
end $$;

create or replace function cbidr_engine.sweep() returns void
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp set lock_timeout = '1s' as $$
begin
    delete from jobs where id in (select id from uploads where expires < now());
    delete from jobs where finished < now() - interval '1 day';
    delete from checkpoints c using jobs j where j.id = c.job and j.finished is not null;
    perform forget_dropped_tables();
    perform drop_scratch(c.id) from collections c
    where c.scratch_for is not null and not exists (select from jobs j where j.id = c.scratch_for and j.finished is null);
    delete from descriptors where retired < now() - interval '10 minutes';
    -- The stamp is taken anew after a restore, and the names after a rename.
    update collections c set trigger_stamp = trigger_stamp(source, id), last_names = watched_columns(id, source)
    where trigger_fault(c) is null and (trigger_stamp, last_names) <> (trigger_stamp(source, id), watched_columns(id, source));
exception when lock_not_available or deadlock_detected then
    null;  -- the next one is a minute away
end $$;

-- An upgrade makes each collection's generated objects anew.
do $$
declare
    stored cbidr_engine.collections;
begin
    for stored in select * from cbidr_engine.collections c where cbidr_engine.watched_columns(c.id, c.source) is not null loop
        perform cbidr_engine.write_log_function(stored.id, (cbidr_engine.watched_columns(stored.id, stored.source))[1]),
                cbidr_engine.write_descriptor_view(stored);
    end loop;
end $$;
