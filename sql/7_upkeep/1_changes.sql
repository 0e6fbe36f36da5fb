-- Folding the change log into the derived tables. The worker does this in one transaction:
-- take_changes, then takes the rows out of each index, then apply_changes.

-- Whatever commits later has an entry of its own, which stays.
create or replace function cbidr_engine.take_changes(collection int, at_most int, out ids bigint[], out changes text[])
language plpgsql set search_path from current as $$
begin
    perform lock_collection(collection);
    -- In any order: sorting would read the whole log for each batch.
    execute format($sql$
        with taken as (
            delete from %1$s where ctid = any(array(select ctid from %1$s limit $1)) returning *)
        select coalesce(array_agg(id), '{}'), coalesce(array_agg(change), '{}') from taken
        $sql$, store('log', collection))
    into ids, changes using at_most;
    update collections
    set changes_until_refit = case when 'all' = any(changes) then 0 else changes_until_refit - cardinality(ids) end,
        relabelled = relabelled + cardinality(array_positions(changes, 'label'))
    where id = collection and ids <> '{}';
    perform note_changes(collection, ids, changes);
end $$;

-- Forgets what is stored for these rows, or for all if `ids` is null.
create or replace function cbidr_engine.forget(d cbidr_engine.descriptors, ids bigint[]) returns void
language plpgsql as $$
declare
    wanted text := wanted_sql(case when ids is not null then '$1' end);
    deleted bigint;
begin
    execute format('delete from %s where %s', store('vectors', d.id), wanted) using ids;
    get diagnostics deleted := row_count;
    if deleted > 0 then
        perform raise_revision(d.id);
    end if;
    execute format($sql$
        with loose as (delete from %2$s where %1$s), skipped as (delete from %3$s where %1$s and descriptor = $2)
        delete from %4$s where %1$s and descriptor = $2
        $sql$, wanted, store('tail', d.id), store('skips', d.collection), store('pending', d.collection))
    using ids, d.id;
end $$;

-- The user's own vectors need no job.
create or replace function cbidr_engine.copy_embeddings(c cbidr_engine.collection, d cbidr_engine.descriptors, ids bigint[])
returns void
language plpgsql as $$
begin
    execute format($sql$
        with given as not materialized (
            select %1$I as id, %2$I::vector as v from only %3$s where %1$I = any((select $1)::bigint[])
        ), described as (
            insert into %4$s select id, v from given where is_measurable(v) returning id
        ), loose as (
            insert into %5$s select id from described
        )
        insert into %6$s (id, descriptor, cause)
        select id, $2, case when v is not null then 'the vector is longer than 1e18, so its distances would overflow' end
        from given where is_measurable(v) is not true
        $sql$, c.key, c.embedding, c.source, store('vectors', d.id), store('tail', d.id), store('skips', c.id))
    using ids, d.id;
end $$;

create or replace function cbidr_engine.apply_changes(collection int, ids bigint[], changes text[]) returns void
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_for_worker(collection);
    d descriptors;
    known int[] := array(select x.id from descriptors x where x.collection = c.id);
    void bigint[];
    present bigint[];
    wanted_rows bigint[];
    wanted_descriptors int[];
begin
    perform forget_notes(c.id, case when 'all' <> all(changes) then ids end);
    if 'all' = any(changes) then  -- what was fitted on the former rows says nothing of these
        perform start_refits(c.id, true);
    end if;
    -- Citus lets no other role touch the tables that the owner has just made. The next upkeep queues their rows.
    for d in select * from descriptors x where x.collection = c.id and (x.id = any(known) or x.revision is null) loop
        if 'all' = any(changes) or not d.queued then
            void := null;
            perform clear_index(d.id);
            update descriptors set queued = true where id = d.id;
        else
            void := array(select distinct id from unnest(ids, changes) as entry(id, change) where change = any(voiding_changes(d)));
            continue when void = '{}';
        end if;
        perform forget(d, void);
        continue when d.state = 'retired';
        execute format('select array(select %1$I::bigint from only %2$s where %1$I %3$s order by 1)', c.key, c.source,
                       case when void is null then 'is not null' else '= any((select $1)::bigint[])' end)
        into present using void;
        if d.reads = 'embedding' and d.recipe is null then
            perform copy_embeddings(c, d, present);
        else
            wanted_rows := wanted_rows || present;
            wanted_descriptors := wanted_descriptors || array_fill(d.id, array[cardinality(present)]);
        end if;
    end loop;
    perform queue_rows(c.id, wanted_rows, wanted_descriptors);
    if (select changes_until_refit from collections where id = c.id) <= 0 then
        perform refit_edges(c);
    end if;
end $$;
