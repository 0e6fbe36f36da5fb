-- One queue holds all work. A claim is one statement with a lease, so a dead worker needs no clean-up.

create or replace function cbidr_engine.accept_job() returns trigger
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
begin
    new.priority := (select priority from job_kinds where name = new.kind);
    perform wake_workers();
    return new;
end $$;

create or replace trigger accept before insert on cbidr_engine.jobs
for each row execute function cbidr_engine.accept_job();

-- Orders the short transactions that change a collection's derived rows.
create or replace function cbidr_engine.lock_collection(collection int) returns void
language sql set lock_timeout = 0
return pg_advisory_xact_lock(hashtext('cbidr collection'), collection);

-- Held through each step of upkeep, an index build included, and by whoever would pull its tables away.
create or replace function cbidr_engine.lock_upkeep(collection int) returns void
language sql
return pg_advisory_xact_lock(hashtext('cbidr upkeep'), collection);

-- A worker is alive for as long as the session that called this.
create or replace function cbidr_engine.register_worker() returns int
language plpgsql set search_path from current as $$
declare
    worker int := nextval('worker_ids');
begin
    perform pg_advisory_lock(1667393906, worker);
    return worker;
end $$;

create or replace function cbidr_engine.live_workers() returns int[]
language sql stable
return array(
    select objid::int from pg_locks
    where locktype = 'advisory' and classid = 1667393906 and objsubid = 2 and granted
      and database = (select oid from pg_database where datname = current_database()));

create or replace function cbidr_engine.claim(worker int, kinds text[], lease interval) returns setof cbidr_engine.jobs
language sql set search_path from current as $$
    update jobs set state = 'running', worker = $1, lease_until = now() + $3, attempts = attempts + 1, message = null
    where id = (
        select id from jobs j
        where j.state in ('queued', 'running') and j.kind = any($2) and j.not_before <= now()
          and (j.state = 'queued' or j.lease_until < now() or j.worker <> all((select live_workers())::int[]))
          -- Jobs that learn change what the next would read, so a collection runs one at a time.
          and not (j.kind in (select name from job_kinds where lane = 'long') and exists (
              select from jobs other join job_kinds k on k.name = other.kind and k.lane = 'long'
              where other.collection = j.collection and other.id < j.id and other.state in ('queued', 'running')))
        order by j.priority, j.id limit 1
        for update skip locked)
    returning *
$$;

create or replace function cbidr_engine.renew_leases(worker int, held bigint[], lease interval) returns void
language sql set search_path from current as $$
    update jobs set lease_until = now() + $3
    where id in (select id from jobs j where j.id = any($2) and j.worker = $1 and j.state = 'running' for update skip locked)
$$;

-- False once the job is no longer this worker's: it was cancelled, or taken over.
create or replace function cbidr_engine.report_progress(job bigint, worker int, share float8, stage text) returns boolean
language sql set search_path from current as $$
    with reported as (
        update jobs j set progress = $3, stage = $4
        where j.id = $1 and j.worker = $2 and j.state = 'running' returning true)
    select exists (select from reported)
$$;

create or replace function cbidr_engine.save_checkpoint(job bigint, name text, state bytea) returns void
language sql set search_path from current as $$
    insert into checkpoints values ($1, $2, $3) on conflict on constraint checkpoints_pkey do update set state = excluded.state;
    update jobs set attempts = 1 where id = $1;  -- it is getting on
$$;

create or replace function cbidr_engine.checkpoint(job bigint, name text) returns bytea
language sql stable set search_path from current as $$
    select c.state from checkpoints c where c.job = $1 and c.name = $2
$$;

-- Ends a job as done or, with a cause, as failed. Nobody waits for the engine's own jobs by number, so they go.
create or replace function cbidr_engine.finish(job bigint, worker int, cause text, result jsonb default null) returns void
language sql set search_path from current as $$
    update jobs j
    set state = case when $3 is null then 'done' else 'failed' end, message = $3, result = $4,
        progress = 1, stage = null, finished = now()
    where j.id = $1 and j.worker = $2 and j.state = 'running';
    delete from checkpoints c using jobs j where c.job = $1 and j.id = $1 and j.finished is not null;
    delete from jobs where id = $1 and state = 'done' and submitted_by is null;
$$;

-- `counts` is false when the cause lies outside the job: disk, weights, connection.
create or replace function cbidr_engine.postpone(job bigint, worker int, cause text, delay interval, counts boolean)
returns void
language sql set search_path from current as $$
    update jobs j
    set state = 'queued', message = $3, not_before = now() + $4, attempts = attempts - (not $5)::int
    where j.id = $1 and j.worker = $2 and j.state = 'running'
$$;

-- For a table that someone has locked: its other jobs would only wait too, and hold up other collections.
create or replace function cbidr_engine.postpone_collection(collection int, cause text, delay interval) returns void
language sql set search_path from current as $$
    update jobs set not_before = now() + $3, message = $2
    where id in (select id from jobs j where j.collection = $1 and j.state = 'queued' and j.kind <> 'upload' for update skip locked)
$$;

-- For a worker that starts: it may have what the others lacked.
create or replace function cbidr_engine.resume_postponed() returns void
language sql set search_path from current as $$
    update jobs set not_before = now(), message = null
    where id in (select id from jobs where state = 'queued' and message is not null for update skip locked)
$$;

create or replace function cbidr_engine.has_due_work() returns boolean
language sql stable set search_path from current
return exists (
    select from cbidr_engine.jobs j
    where j.state = 'running' or (j.state = 'queued' and (j.not_before <= now()
        -- A job that only gave way to another is as good as due, unless something holds the collection up.
        or not exists (select from cbidr_engine.jobs held
                       where held.collection = j.collection and held.state = 'queued' and held.message is not null))));

-- `watching`: a job of the watch lanes is open. `working`: one that keeps a worker from being idle, which a job that
-- comes round by the clock does not.
create or replace function cbidr_engine.open_work(out due boolean, out working boolean, out watching boolean)
language sql stable set search_path from current as $$
    with open as not materialized (
        select j.*, k.lane = 'watch' as watches, k.awaited from jobs j join job_kinds k on k.name = j.kind
        where j.state in ('queued', 'running') and (j.message is null or j.not_before <= now()))
    select due, due and exists (select from open where awaited or not watches), due and exists (select from open where watches)
    from has_due_work() due
$$;
