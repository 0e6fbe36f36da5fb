-- What names a row, apart from its descriptors, goes when the row does.
-- tests/operations/test_forgetting.py searches all of cbidr's tables for what this misses.

-- Tables whose rows are about the source row with that `key`, and go with it.
create or replace function cbidr_engine.notes_of(collection int) returns table (relation text, key text, scope text)
language sql stable set search_path from current as $$
    select relation, key, 'collection = $1'
    from (values ('marks', 'id'), ('marks', 'like_id'), ('annotations', 'id'), ('readings', 'id'), ('reranks', 'like_id'))
        as notes(relation, key)
    union all
    select 'evaluation_queries', 'id', 'evaluation in (select id from evaluations where collection = $1)'
    union all
    select store('trained', d.id), 'id', 'true' from descriptors d where d.collection = $1 and d.recipe is not null
$$;

-- Tables that list source rows in the array `keys`. A deleted one leaves a null there, since places and lengths count.
create or replace function cbidr_engine.lists_of(collection int) returns table (relation text, keys text, scope text)
language sql stable as $$
    values ('reranks', 'candidates', 'collection = $1'), ('meta_learners', 'sample', 'collection = $1'),
           ('evaluation_queries', 'results', 'evaluation in (select id from evaluations where collection = $1)')
$$;

-- Those of `ids` that are gone; without `ids`, those of all that the notes and lists name.
create or replace function cbidr_engine.gone_rows(c cbidr_engine.collection, ids bigint[]) returns bigint[]
language plpgsql stable as $$
declare
    named text := case when ids is not null then 'select unnest($2)' else (
        select string_agg(format('select %s from %s where %s', key, relation, scope), ' union all ')
        from (select * from notes_of(c.id) union all select relation, format('unnest(%s)', keys), scope from lists_of(c.id)) as places) end;
    gone bigint[];
begin
    execute format('select array(select id from (select distinct id from (%s) as named(id) where id is not null) as named '
                   'where not exists (select from only %s s where s.%I = named.id))', named, c.source, c.key)
    into gone using c.id, ids;
    return gone;
end $$;

-- Looks at `ids`, or else at everything: a long job may store what it read before a row went.
create or replace function cbidr_engine.forget_notes(collection int, ids bigint[] default null) returns void
language plpgsql set search_path from current set work_mem = '64MB' as $$
declare
    gone bigint[];
    place record;
begin
    perform lock_collection(collection);
    gone := gone_rows(collection_for_worker(collection), ids);
    if gone = '{}' then
        return;
    end if;
    for place in select * from notes_of(collection) loop
        execute format('delete from %s where %s and %I = any((select $2)::bigint[])', place.relation, place.scope, place.key)
        using collection, gone;
    end loop;
    for place in select * from lists_of(collection) loop
        -- && is the quicker test for a few rows, and takes quadratic time for many.
        execute format($sql$
            update %1$s set %3$I = array(
                select case when key not in (select unnest($2)) then key end from unnest(%3$I) with ordinality as listed(key, n) order by n)
            where %2$s and case when cardinality($2) <= 100 then %3$I && $2
                                else (select bool_or(key in (select unnest($2))) from unnest(%3$I) key) end
            $sql$, place.relation, place.scope, place.keys)
        using collection, gone;
    end loop;
    -- The next association unlearns them, if there is still a label to learn.
    if exists (select from learned l where l.collection = $1 and l.stale) and not needs_association(collection) then
        perform reset_meta_learner(collection);
    end if;
end $$;

-- These options name rows, and a finished job stays for a day.
create or replace function cbidr_engine.forget_options() returns trigger
language plpgsql as $$
begin
    new.options := new.options - '{relevance,sides}'::text[];
    return new;
end $$;

create or replace trigger forget before update of finished on cbidr_engine.jobs
for each row when (new.finished is not null) execute function cbidr_engine.forget_options();
