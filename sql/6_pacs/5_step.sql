-- A step of a sync, which reads the owner's selection and writes the owner's table.
--
-- A worker runs it by refreshing a materialized view that calls link_step. PostgreSQL then takes on the rights of the
-- view's owner, and lets nothing outlast the statement: no setting, temporary object, cursor or deferred trigger.
-- A definer function would not do, since its owner can make it an invoker function at any moment.

-- Of the selection's rows that meet `condition`, which reads $1. A UID that is listed twice keeps its latest entry.
create or replace function cbidr_engine.merge_sql(c cbidr_engine.collection, condition text, even_older boolean) returns text
language sql stable
return (
    select format($sql$
        merge into only %1$s t
        using (select distinct on (sop_instance_uid) * from %2$s s where %3$s order by sop_instance_uid, seq desc, row(s.*)::text) s
        on t.sop_instance_uid = s.sop_instance_uid
        when matched and (%4$L or (t.seq > s.seq) is not true) and row(%6$s)::text <> row(%7$s)::text then update set (%5$s) = (%7$s)
        when not matched then insert (%5$s) values (%7$s)
        $sql$, c.source, cbidr_engine.link_object('selection', c.id), condition, even_older,
        string_agg(format('%I', attname), ', '), string_agg(format('t.%I', attname), ', '), string_agg(format('s.%I', attname), ', '))
    from pg_attribute where attrelid = cbidr_engine.link_object('selection', c.id)::regclass and attnum > 0);

-- The next page of the PACS's list after a number, whatever the condition.
-- The planner expects few rows of a foreign table, and would fetch all later ones to sort them here.
create or replace function cbidr_engine.page_after(pacs text, after bigint, out last bigint, out more boolean, out digest text)
language plpgsql set enable_sort = off as $$
declare
    size int := 5000;
begin
    execute format('select max(seq), count(*) = $2, md5(array_agg(seq order by seq)::text) '
                   'from (select seq from %s where seq > $1 order by seq limit $2) page', instances_view(pacs))
    into last, more, digest using after, size;
end $$;

create or replace function cbidr_engine.below_every_seq() returns bigint
language sql immutable
return -0x7000_0000_0000_0000;

-- Numbers can commit out of order, so the 500 below the highest are read again. While they stay the same, that is all.
create or replace function cbidr_engine.take_new(c cbidr_engine.collection, l cbidr_engine.links, pacs text) returns void
language plpgsql as $$
declare
    after bigint := coalesce(l.taken - case when l.more then 0 else 500 end, below_every_seq());
    page record := page_after(pacs, after);
begin
    if page.digest is distinct from l.overlap then
        execute merge_sql(c, 'seq > $1 and seq <= $2', false) using after, page.last;
    end if;
    update links set taken = coalesce(page.last, taken), overlap = page.digest, more = page.more where collection = c.id;
end $$;

-- A row that the PACS lists and the condition rejects is deleted here. One that it does not list is only reported.
create or replace function cbidr_engine.compare_page(c cbidr_engine.collection, l cbidr_engine.links, pacs text) returns void
language plpgsql as $$
declare
    after bigint := coalesce(l.compared, below_every_seq());
    page record := page_after(pacs, after);
    upto bigint := case when page.more then page.last else -below_every_seq() end;
    selection text := link_object('selection', c.id);
    strays text[];
    missing text[] := '{}';
    rejects_all boolean;
begin
    execute merge_sql(c, 'seq > $1 and seq <= $2', false) using after, upto;
    execute format($sql$
        select array(
            select sop_instance_uid from (
                select sop_instance_uid, seq from only %s where seq > $1 and seq <= $2
                except select sop_instance_uid, seq from %s where seq > $1 and seq <= $2) stray)
        $sql$, c.source, selection)
    into strays using after, upto;
    if strays <> '{}' then
        -- They may be listed under other numbers, as after the index was rebuilt or the table was linked to another PACS.
        execute merge_sql(c, 'sop_instance_uid = any($1)', true) using strays;
        execute format($sql$
            with listed as (select sop_instance_uid from %2$s where sop_instance_uid = any($1)),
                 rejected as (table listed except select sop_instance_uid from %3$s where sop_instance_uid = any($1)),
                 deleted as (delete from only %1$s where sop_instance_uid in (table rejected))
            select array(select image from only %1$s
                         where sop_instance_uid = any($1) and sop_instance_uid not in (table listed) and starts_with(image, $2)),
                   exists (table rejected) and not exists (table %3$s)
            $sql$, c.source, instances_view(pacs), selection)
        into missing, rejects_all using strays, 'pacs://' || pacs || '/';
        -- More likely a joined table that is being loaded again than the owner's wish.
        if rejects_all and l.reconciled is not null then
            raise object_not_in_prerequisite_state using
                message = 'no instance meets the link''s condition any more, so no row is deleted',
                hint = 'Check the joined table. To have the rows deleted, link the collection again.';
        end if;
    end if;
    update links
    set compared = case when page.more then page.last end, unlisted = missing,
        taken = case when page.more then taken else least(taken, coalesce(page.last, after)) end  -- a rebuilt index starts again
    where collection = c.id;
end $$;

-- A materialized view takes no arguments, so the task comes in a setting. Without one, as in a restore, nothing happens.
create or replace function cbidr_engine.link_step(collection int) returns boolean
language plpgsql set search_path from current set jit = off as $$
declare
    task jsonb := nullif(current_setting('cbidr.link_task', true), '');
    c cbidr_engine.collection;
    l links;
    pacs text;
begin
    if task is null then
        return false;
    end if;
    c := inspect((select stored from collections stored where stored.id = collection));
    if is_owned_by_caller(c.source) then
        execute format('lock table only %s in row exclusive mode', c.source);  -- the owner stays the same from here on
    end if;
    -- Another owner's triggers must not run with the rights of the one who linked.
    if not (is_owned_by_caller(c.source) and is_owned_by_caller(to_regclass(link_object('selection', c.id)))) then
        raise insufficient_privilege using
            message = 'the table has another owner than its link, or its selection was dropped',
            hint = 'Its owner can link it again.';
    end if;
    select * into strict l from links x where x.collection = c.id;
    pacs := (archive_named((select name from archives where id = l.archive))).name;
    case task->>'do'
        when 'take' then perform take_new(c, l, pacs);
        when 'compare' then perform compare_page(c, l, pacs);
        when 'delete' then
            execute format('delete from only %s where image in (select jsonb_array_elements_text($1))', c.source) using task->'references';
    end case;
    return true;
end $$;

-- It gives way before PostgreSQL would look for a deadlock, and perhaps end the user's statement instead.
create or replace function cbidr_engine.run_link_step(collection int, task jsonb)
returns table (more boolean, compared bigint, unlisted text[])
language plpgsql set search_path from current set lock_timeout = '500ms' as $$
declare
    step regclass;
begin
    perform lock_link(collection);
    step := to_regclass(link_object('step', collection));
    if not (case when current_setting('server_version_num')::int >= 170000 then has_table_privilege(step, 'maintain')
                 else owns(step) end) is true then
        raise insufficient_privilege using
            message = format('role "%s" may not run this link', current_user),
            hint = 'Its owner can link it again. On PostgreSQL 16, the worker''s role must be a member of the owner''s.';
    end if;
    perform set_config('cbidr.link_task', task::text, true);
    execute format('refresh materialized view %s', step);
    return query select l.more, l.compared, l.unlisted from links l where l.collection = run_link_step.collection;
end $$;
