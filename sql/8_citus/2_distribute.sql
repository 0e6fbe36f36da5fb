-- Spreading a collection's vectors and index over Citus. The user's table, the log and the queue stay on the coordinator.

create or replace function cbidr_engine.has_citus() returns boolean
language sql stable
return exists (select from pg_extension where extname = 'citus');

-- Those with the same column lie together.
create or replace function cbidr_engine.distributed_tables() returns table (kind text, key text)
language sql immutable as $$
    values ('revisions', 'id'), ('vectors', 'id'), ('slots', 'id'), ('blocks', 'block'), ('bounds', 'block')
$$;

-- Writes the gates, and gives the nodes the functions that statements on shards call.
create or replace function cbidr_engine.prepare_nodes() returns void
language plpgsql set search_path from current as $$
declare
    shipped regproc;
begin
    perform pg_advisory_xact_lock(hashtext('cbidr nodes'));
    perform write_gates();
    for shipped in
        select function::regproc from distances where owner is null
        union all select unnest('{has_negatives,checked_distance}'::regproc[])
        union all select 'chebyshev_sieve'  -- it brings the type sieve along
    loop
        execute pg_get_functiondef(shipped);  -- Citus repeats it there
    end loop;
end $$;

create or replace function cbidr_engine.distribute_table(stored regclass, key text, shards int, beside regclass) returns void
language plpgsql as $$
declare
    other record;
begin
    execute format('drop policy if exists readers on %1$s; revoke all on %1$s from cbidr_reader', stored);
    -- A shard can keep only its own column unique.
    for other in select conname, pg_get_constraintdef(oid) as definition from pg_constraint where conrelid = stored and contype = 'u' loop
        execute format('alter table %1$s drop constraint %2$I; create index on %1$s %3$s',
                       stored, other.conname, replace(other.definition, 'UNIQUE', ''));
    end loop;
    perform create_distributed_table(stored, key, colocate_with => coalesce(beside::text, 'none'),
                                     shard_count => case when beside is null then shards end);
    if pg_relation_size(stored) > 0 then
        perform truncate_local_data_after_distributing_table(stored);
    end if;
end $$;

-- Distributes those of its tables that are not yet, if its collection is distributed.
create or replace function cbidr_engine.distribute_descriptor(descriptor int) returns void
language plpgsql set client_min_messages = warning as $$
declare
    shards int := (select c.shards from collections c join descriptors d on d.collection = c.id where d.id = descriptor);
    revisions text := store('revisions', descriptor);
    prepared boolean;
    t record;
begin
    if shards is null or not has_citus() then  -- a dump can be restored without it
        return;
    end if;
    prepared := exists (select from pg_dist_object where classid = 'pg_proc'::regclass and objid = 'has_negatives'::regproc);
    if not prepared then  -- Citus's condition for creating functions
        perform set_config('citus.multi_shard_modify_mode', 'sequential', true);
    end if;
    if not is_distributed(descriptor) then
        perform create_store(revisions, 'id bigint primary key, revision bigint not null', collection, '{key}', false)
        from descriptors where id = descriptor;
        update descriptors set revision = 0 where id = descriptor;
        -- Citus would copy a view of the vectors to the nodes.
        perform write_descriptor_view(c) from collections c join descriptors d on d.collection = c.id where d.id = descriptor;
    end if;
    for t in
        select stored, key, nullif(first_value(stored) over (partition by key order by n), stored) as beside
        from distributed_tables() with ordinality as listed(kind, key, n), to_regclass(store(kind, descriptor)) stored order by n
    loop
        continue when exists (select from pg_dist_partition where logicalrelid = t.stored);
        perform distribute_table(t.stored, t.key, shards, t.beside);
        if t.stored = revisions::regclass then  -- a row in each shard
            execute format('delete from %1$s; insert into %1$s select unnest($1), $2', revisions)
            using array(select min(n) from generate_series(1, 100::bigint * shards) n
                        group by get_shard_id_for_distribution_column(t.stored, n)),
                  (select revision from descriptors where id = descriptor);
        end if;
        -- Just after the first table. Citus has then copied cbidr's roles as a superuser, which it does only until
        -- the transaction has made a function there; and no table has yet needed a function.
        if not prepared then
            perform prepare_nodes();
            prepared := true;
        end if;
    end loop;
end $$;

create or replace function cbidr_engine.check_distributable(stored cbidr_engine.collections, former_shards int) returns void
language plpgsql stable as $$
declare
    vector_schema regnamespace := (select extnamespace from pg_extension where extname = 'vector');
begin
    if not has_citus() then
        raise object_not_in_prerequisite_state using
            message = format('Citus is not installed in database "%s"', current_database()),
            hint = 'Have an administrator run CREATE EXTENSION citus; there, and add the nodes.';
    elsif (stored.shards between 1 and 1024) is not true then
        raise invalid_parameter_value using
            message = format('shards is %s', stored.shards), hint = 'Give 1 to 1024: about as many as the nodes have cores.';
    elsif stored.shards <> former_shards then
        raise object_not_in_prerequisite_state using
            message = format('%s is already distributed, in %s shards', stored.source, former_shards),
            hint = 'citus_rebalance_start() moves them to new nodes. For another number, detach and attach.';
    elsif (select relrowsecurity from pg_class where oid = stored.source) then
        raise feature_not_supported using
            message = format('cannot distribute %s: it has row security', stored.source),
            hint = 'Nodes cannot evaluate row policies. Keep the collection on one server, or give each audience a table of its own.';
    elsif has_schema_privilege('cbidr_reader', vector_schema::oid, 'create') then  -- the gates look functions up there
        raise feature_not_supported using
            message = format('cannot distribute %s: readers may create objects in pgvector''s schema %s', stored.source, vector_schema),
            hint = format('Run: REVOKE CREATE ON SCHEMA %s FROM PUBLIC, cbidr_reader;', vector_schema);
    end if;
end $$;

create or replace function cbidr_engine.distribute_collection() returns trigger
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
begin
    perform check_distributable(new, old.shards), lock_upkeep(new.id), lock_collection(new.id);
    perform distribute_descriptor(id) from descriptors where collection = new.id;
    return null;
end $$;

create or replace trigger distribute after update of shards
on cbidr_engine.collections for each row execute function cbidr_engine.distribute_collection();
create or replace trigger distribute_new after insert
on cbidr_engine.collections for each row when (new.shards is not null) execute function cbidr_engine.distribute_collection();

create or replace function cbidr.distribute(collection regclass, shards int default null) returns void
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
begin
    perform check_owner(collection), lock_upkeep(c.id), lock_collection(c.id);
    update collections stored
    set shards = coalesce(distribute.shards, stored.shards, nullif(current_setting('citus.shard_count', true), '')::int)
    where id = c.id;
end $$;
comment on function cbidr.distribute is
    'Moves a collection''s descriptors and indexes, and those added later, to the nodes of a Citus cluster.';
