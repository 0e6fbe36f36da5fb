-- What a worker reads and writes to describe rows and uploads.

-- A worker that saw only some rows would take the others for deleted.
create or replace function cbidr_engine.collection_for_worker(id int) returns cbidr_engine.collection
language plpgsql stable set search_path from current as $$
declare
    c collection := collection_by_id(id);
begin
    if not sees_every_row(c.source) then
        raise insufficient_privilege using
            message = format('row security hides rows of %s from the worker', c.source),
            hint = format('Run CREATE POLICY cbidr_worker ON %s FOR SELECT TO cbidr_worker USING (true); '
                          'with no restrictive policy for that role, or give it BYPASSRLS.', c.source);
    end if;
    return c;
end $$;

-- Those that can describe: one that is fitted on the collection needs its model first.
create or replace function cbidr_engine.extractors_for(collection int)
returns table (descriptor int, module text, options jsonb, inputs int[], model bigint, dimensions int)
language sql stable set search_path from current as $$
    select d.id, coalesce(e.module, m.parameters->>'module'), coalesce(e.options, '{}') || coalesce(m.parameters, '{}'),
           d.inputs, m.id, d.dimensions
    from descriptors d
    left join extractors e on e.name = d.extractor
    left join models m on m.descriptor = d.id and m.kind = 'extractor'
    where d.collection = $1 and d.state <> 'retired' and ((e.name is not null and e.sample is null) or m.id is not null)
    order by d.id  -- inputs come first
$$;

-- Of those rows that are not pending: the vector, or the cause of the failure, or neither if there was nothing to describe.
create or replace function cbidr_engine.results_of(descriptor int, ids bigint[]) returns table (id bigint, v vector, cause text)
language plpgsql stable set search_path from current as $$
begin
    return query execute format(
        'select id, v, null from %s as described '
        'union all select id, null, cause from %s where descriptor = $1 and id = any((select $2)::bigint[])',
        vectors_sql(descriptor, '$2'), store('skips', (select d.collection from descriptors d where d.id = descriptor)))
    using descriptor, ids;
end $$;

-- The first worker to compute a version fixes its fingerprint. No other may add vectors to it.
create or replace function cbidr_engine.check_fingerprint(descriptor int, fingerprint text) returns void
language plpgsql set search_path from current as $$
declare
    d descriptors;
begin
    update descriptors x set fingerprint = $2 where x.id = descriptor and x.fingerprint is null;
    select * into d from descriptors x where x.id = descriptor and x.fingerprint <> $2;
    if found then
        raise object_not_in_prerequisite_state using
            message = format('version %s of descriptor "%s" was computed with other weights or code than this worker has', d.version, d.name),
            hint = format('Give the worker the same ones, or compute a new version: '
                          'SELECT cbidr.add_descriptor(%L, %L, renew => true);', (collection_by_id(d.collection)).source, d.name);
    end if;
end $$;

create or replace function cbidr_engine.rows_of_job(collection int, job bigint) returns table (id bigint, descriptors int[])
language plpgsql stable set search_path from current as $$
begin
    return query execute format('select id, array_agg(descriptor) from %s where job = $1 group by id order by id',
                                store('pending', collection)) using job;
end $$;

-- The statement that gives the source of the row $1: bytes or a reference, frame, region.
create or replace function cbidr_engine.source_sql(c cbidr_engine.collection) returns text
language sql stable set search_path from current
return format('select %s as image, %s::bigint as frame, %s::text as region from only %s where %I = $1', coalesce(quote_ident(c.image), 'null'),
              coalesce(quote_ident(c.frame), 'null'), coalesce(quote_ident(c.region), 'null'), c.source, c.key);

-- A result counts only while its row is still pending under this job: a changed row has moved to another.
-- A null vector is a failure with its cause or, without one, a row with nothing to describe.
create or replace function cbidr_engine.store_results(
    collection int, job bigint, descriptor int, ids bigint[], vectors vector[], causes text[])
returns void
language plpgsql set search_path from current as $$
begin
    perform lock_collection(collection);
    if not exists (select from descriptors d where d.id = descriptor) then
        return;
    end if;
    execute format($sql$
        with taken as (
            delete from %s where job = $1 and descriptor = $2 and id = any($3) returning id
        ), results as (
            select * from unnest($3, $4, $5) as result(id, v, cause) where id in (select id from taken)
        ), described as (
            insert into %s select id, v from results where v is not null returning id
        ), loose as (
            insert into %s select id from described
        )
        insert into %s (id, descriptor, cause) select id, $2, cause from results where v is null
        $sql$, store('pending', collection), store('vectors', descriptor), store('tail', descriptor), store('skips', collection))
    using job, descriptor, ids, vectors, causes;
end $$;

create or replace function cbidr_engine.store_upload(upload bigint, descriptor int, v vector, cause text default null) returns void
language sql set search_path from current as $$
    insert into upload_vectors (upload, descriptor, v, cause) values ($1, $2, $3, $4) on conflict do nothing
$$;

-- Puts (row, descriptor) pairs into jobs of a few rows each, with all of a row's descriptors in one.
-- Those of a descriptor that has yet to be fitted get job 0.
create or replace function cbidr_engine.queue_rows(collection int, ids bigint[], descriptors int[]) returns void
language plpgsql as $$
begin
    execute format($sql$
        with pairs as (
            select id, descriptor, descriptor in (select descriptor from unfitted($1)) as waits from unnest($2, $3) as pair(id, descriptor)
        ), wanted as (
            select id, descriptor, (dense_rank() over (order by id) - 1) / 32 as batch from pairs where not waits
        ), made as (
            insert into jobs (collection, kind, options)
            select $1, 'describe', jsonb_build_object('batch', batch) from wanted group by batch order by batch
            returning id as job, (options->>'batch')::bigint as batch
        )
        insert into %s select id, descriptor, job from wanted join made using (batch)
        union all select id, descriptor, 0 from pairs where waits
        on conflict (id, descriptor) do update set job = excluded.job
        $sql$, store('pending', collection))
    using collection, ids, descriptors;
end $$;

create or replace function cbidr_engine.retry_failures(collection int) returns void
language plpgsql set search_path from current as $$
begin
    perform lock_collection(collection);
    execute format($sql$
        with failed as (
            delete from %s where cause is not null
                and descriptor in (select descriptor from extractors_for($1) union select descriptor from unfitted($1))
            returning id, descriptor)
        select queue_rows($1, array_agg(id), array_agg(descriptor)) from failed
        $sql$, store('skips', collection))
    using collection;
    update jobs j set not_before = now(), message = null where j.collection = $1 and j.state = 'queued';
    perform wake_workers();
end $$;
