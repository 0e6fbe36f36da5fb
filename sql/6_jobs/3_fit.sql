-- Extractors that are fitted on the collection, without labels. Each version has one model, which never changes.
-- Until it exists, the version's rows are pending under job 0, and then under the fit job that takes them.

-- The versions that have no model yet.
create or replace function cbidr_engine.unfitted(collection int)
returns table (descriptor int, name text, module text, options jsonb, dimensions int, sample int)
language sql stable set search_path from current as $$
    select d.id, d.name, e.module, e.options, d.dimensions, e.sample
    from descriptors d join extractors e on e.name = d.extractor
    where d.collection = $1 and d.state <> 'retired' and e.sample is not null
      and not exists (select from models m where m.descriptor = d.id and m.kind = 'extractor')
    order by d.id
$$;

create or replace function cbidr_engine.needs_fit(collection int) returns boolean
language plpgsql stable as $$
declare
    waiting boolean;
begin
    execute format('select exists (select from %s where job = 0)', store('pending', collection)) into waiting;
    return waiting;
end $$;

-- Gives the job the waiting rows, in the seeded order in which they are sampled.
create or replace function cbidr_engine.take_rows_to_fit(collection int, job bigint) returns table (id bigint, descriptors int[])
language plpgsql set search_path from current as $$
begin
    perform lock_collection(collection);
    execute format('update %s set job = $1 where job = 0', store('pending', collection)) using job;
    return query select * from rows_of_job(collection, job) r order by hashint8extended(r.id, 0);
end $$;

-- `parameters` has the model's "digest" and the number of "images" that it was fitted on.
-- False if another worker was first, or if the job has lost all its rows, as it does to a TRUNCATE.
create or replace function cbidr_engine.store_fit(collection int, job bigint, descriptor int, parameters jsonb, tensors bytea)
returns boolean
language plpgsql set search_path from current as $$
declare
    wanted boolean;
begin
    perform lock_collection(collection);
    execute format('select exists (select from %s where job = $1 and descriptor = $2)', store('pending', collection))
    into wanted using job, descriptor;
    if wanted then
        insert into models (collection, descriptor, kind, version, parameters, tensors, in_use)
        values ($1, $3, 'extractor', 1, $4, $5, true) on conflict do nothing;
    end if;
    return wanted and found;
end $$;

-- In the transaction of store_fit: these versions' other rows go into describe jobs, and uploads get the new versions too.
create or replace function cbidr_engine.queue_fitted(collection int, descriptors int[]) returns void
language plpgsql set search_path from current as $$
begin
    execute format('select queue_rows($1, array_agg(id), array_agg(descriptor)) from %s where descriptor = any($2)',
                   store('pending', collection))
    using collection, descriptors;
    update jobs j set state = 'queued', finished = null, not_before = now(), attempts = 0
    where j.state <> 'failed' and j.id in (select u.id from uploads u where u.collection = $1 and u.expires > now());
end $$;

-- Whether the descriptor that searches use is about to get its first model.
create or replace function cbidr_engine.default_is_being_fitted(collection int) returns boolean
language sql stable set search_path from current as $$
    select exists (
        select from unfitted($1) u join descriptors d on d.id = u.descriptor
        where d.state = 'active' and d.name = (collection_by_id($1)).settings->>'descriptor'
          and (needs_upkeep($1) or needs_fit($1)
               or exists (select from jobs j where j.collection = $1 and j.kind = 'fit' and j.finished is null)))
$$;

-- Those that now describe twice the images of a sample that was not full.
create or replace function cbidr_engine.outgrown_fits(collection int) returns setof text
language plpgsql stable set search_path from current as $$
declare
    fit record;
    doubled boolean;
begin
    for fit in
        select d.id, d.name, (m.parameters->>'images')::int as images
        from untrained_descriptors($1) d join extractors e on e.name = d.extractor join models m on m.descriptor = d.id and m.kind = 'extractor'
        where (m.parameters->>'images')::int < e.sample
          and not exists (select from descriptors x where x.collection = $1 and x.name = d.name and x.state = 'building')
    loop
        execute format('select count(*) = $1 from (select id from %s limit $1) as first', store('vectors', fit.id))
        into doubled using 2 * fit.images;
        if doubled then
            return next fit.name;
        end if;
    end loop;
end $$;

-- Starts a new version of each outgrown descriptor or, once all rows are void, of each that has a model.
create or replace function cbidr_engine.start_refits(collection int, all_void boolean) returns void
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
begin
    perform lock_upkeep(collection);
    perform add_untrained(collection_by_id($1), d.name, true) from untrained_descriptors($1) d
    where case when all_void
          then exists (select from models m join descriptors x on x.id = m.descriptor
                       where x.collection = $1 and x.name = d.name and m.kind = 'extractor')
          else d.name in (select outgrown_fits($1)) end;
end $$;
