-- What `cbidr check` can verify in SQL. Rows in the change log are passed over: what is stored for them does not count.

create or replace function cbidr_engine.may_check(collection int) returns boolean
language sql stable set search_path from current
return cbidr_engine.may_read_all(collection)
   and (select cbidr_engine.owns(c.source) from cbidr_engine.collections c where c.id = may_check.collection);

-- Those whose stored state should be whole.
create or replace function cbidr_engine.checkable(collection int) returns table (id int, name text, version int, copied boolean)
language plpgsql stable set search_path from current as $$
begin
    return query execute format(
        'select id, name, version, reads = ''embedding'' and recipe is null from descriptors '
        'where collection = $1 and state <> ''retired'' and queued and not exists (select from %s where id is null) order by place, version',
        store('log', collection))
    using collection;
end $$;

-- Each row is described, skipped or in an open job, just once, and nothing is stored for any other key.
create or replace function cbidr_engine.wrong_rows(descriptor int) returns table (problem text, ids bigint[])
language plpgsql stable set search_path from current as $$
declare
    d descriptors := (select x from descriptors x where x.id = descriptor);
    c collection := collection_for_worker(d.collection);
begin
    return query execute format($sql$
        with stored as (
            select id, count(*) as times from (
                select id from %3$s
                union all select id from %4$s where descriptor = $1
                union all select id from %5$s where descriptor = $1 and (job = 0 or job in (select id from jobs where finished is null))
            ) as states group by id
        ), wrong as (
            select id, case when present.id is null then 'stored for rows that are gone'
                            when times is null then 'rows neither described nor queued'
                            else 'rows in two states at once' end as problem
            from (select %1$I::bigint as id from only %2$s where %1$I is not null) as present full join stored using (id)
            where present.id is null or times is distinct from 1
            %7$s
        )
        select problem, array_agg(id order by id) from wrong where not exists (select from %6$s l where l.id = wrong.id) group by 1 order by 1
        $sql$, c.key, c.source, fetched('vectors', d.id, 'id'), store('skips', c.id), store('pending', c.id), store('log', c.id),
        case when d.reads = 'embedding' and d.recipe is null then format(
            'union all select x.id, ''vectors that differ from the column'' from %1$s x join only %2$s s on s.%3$I = x.id '
            'where x.v is distinct from s.%4$I::vector '
            'union all select x.id, ''rows skipped though the column has a vector'' from %5$s x join only %2$s s on s.%3$I = x.id '
            'where x.descriptor = $1 and is_measurable(s.%4$I::vector)',
            fetched('vectors', d.id, 'id, v'), c.source, c.key, c.embedding, store('skips', c.id)) end)
    using descriptor;
end $$;

-- A seeded sample of the rows that have a vector, or have a source in which there was nothing to describe.
create or replace function cbidr_engine.described_rows(descriptor int, at_most int, seed bigint) returns bigint[]
language plpgsql stable set search_path from current as $$
declare
    d descriptors := (select x from descriptors x where x.id = descriptor);
    c collection := collection_for_worker(d.collection);
    ids bigint[];
begin
    execute format($sql$
        select array(select id from (
            select id from %s
            union all select x.id from %s x join only %s s on s.%I = x.id where x.descriptor = $3 and x.cause is null and s.%I is not null
        ) as described order by hashint8extended(id, $2) limit $1)
        $sql$, fetched('vectors', d.id, 'id'), store('skips', c.id), c.source, c.key, case d.reads when 'image' then c.image else c.embedding end)
    into ids using at_most, seed, descriptor;
    return ids;
end $$;

-- A skipped row has a null vector.
create or replace function cbidr_engine.trusted_vectors(descriptor int, ids bigint[]) returns table (id bigint, v vector)
language plpgsql stable set search_path from current as $$
declare
    collection int := (select d.collection from descriptors d where d.id = descriptor);
begin
    return query execute format(
        'select id, v from (select id, v from %s union all select id, null from %s where descriptor = $2 and cause is null) x '
        'where id = any($1) and not exists (select from %s l where l.id = x.id or l.id is null)',
        vectors_sql(descriptor, '$1'), store('skips', collection), store('log', collection))
    using ids, descriptor;
end $$;

-- The index's tables against each other, and against the rows' patients and clinical values.
create or replace function cbidr_engine.index_faults(descriptor int) returns table (problem text, count bigint)
language plpgsql stable set search_path from current as $$
declare
    c collection := collection_for_worker((select collection from descriptors where id = descriptor));
    i indexes := (select x from indexes x where x.descriptor = $1);
    attributes jsonb := fitted(c, c.attributes);
begin
    return query execute format($sql$
        with placed as (
            select block * $2 + n - 1 as place, sketch
            from %4$s, unnest(array[%11$s]) with ordinality as listed(sketch, n) where sketch is not null
        )
        select * from (values
            ('rows missing from the index, or stray in it', (
                select count(*) from %1$s x full join (
                    select id, count(*) as times from (select id from %2$s union all select id from %3$s) as held group by id) as held using (id)
                where x.id is null or times is distinct from 1)),
            ('sketches misplaced in their blocks', (
                select count(*) from %3$s x full join placed using (place) where x.coarse is distinct from placed.sketch)),
            ('blocks without bounds', (select count(*) from %4$s b where not exists (select from %5$s x where x.block = b.block))),
            ('axes that differ from the model', (
                select count(*) from %7$s x full join unnest(model_array($3, 'axes')) with ordinality as listed(axis, n) using (n)
                where x.axis is distinct from listed.axis)),
            ('clinical profiles with a wrong count', (
                select count(*) from %6$s p full join (select profile as id, count(*) as rows from %3$s group by 1) as counted using (id)
                where p.rows is distinct from coalesce(counted.rows, 0))),
            ('rows with a wrong patient or clinical profile', (
                select count(*) from %3$s x join %6$s p on p.id = x.profile join only %9$s s on s.%10$I = x.id
                where $4 and not exists (select from %8$s l where l.id = x.id) and row(%12$s)::text <> row(%13$s)::text))
        ) as faults(problem, count) where count > 0
        $sql$, fetched('vectors', descriptor, 'id'), store('tail', descriptor),
        fetched('slots', descriptor, 'id, place, profile, patient, coarse'), fetched('blocks', descriptor, '*'),
        fetched('bounds', descriptor, 'block'), store('profiles', descriptor), store('axes', descriptor), store('log', c.id), c.source, c.key,
        each_sketch('%1$s'), array_to_string('x.patient'::text || array(select 'p.' || unnest(profile_columns(attributes))), ', '),
        array_to_string(patient_sql(c) || coded_columns(attributes), ', '))
    using attributes, (index_shape()).block_rows, i.model, i.coding = coding_of(c);
end $$;

-- As if these rows had been written again.
create or replace function cbidr_engine.redo_rows(collection int, ids bigint[]) returns void
language plpgsql set search_path from current as $$
begin
    execute format('insert into %s select unnest($1), ''row''', store('log', collection)) using ids;
    perform wake_workers();
end $$;

-- Trusts nothing in the index: every vector goes to the tail.
create or replace function cbidr_engine.reset_index(descriptor int) returns void
language plpgsql set search_path from current as $$
begin
    perform lock_collection(collection) from descriptors where id = descriptor;
    execute format('delete from %1$s; delete from %2$s; insert into %2$s select id from %3$s',
                   store('slots', descriptor), store('tail', descriptor), store('vectors', descriptor));
    perform clear_index(descriptor);
end $$;
