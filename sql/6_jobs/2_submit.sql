-- Asking the worker for something, and waiting for it.

-- A request that a reader stores gets a job, of the kind that the trigger names, and that job's id.
create or replace function cbidr_engine.queue_request() returns trigger
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
begin
    insert into jobs (collection, kind, submitted_by) values (new.collection, tg_argv[0], new.owner) returning id into new.id;
    return new;
end $$;

create or replace trigger queue before insert on cbidr_engine.uploads
for each row execute function cbidr_engine.queue_request('upload');

create or replace function cbidr_engine.submit_upload(source regclass, image bytea, clinical jsonb, frame int, region text)
returns bigint
language plpgsql set search_path from current as $$
declare
    c collection := collection_of(source);
    upload bigint;
begin
    if image is null then
        raise null_value_not_allowed using message = 'the uploaded image is null', hint = 'Pass the bytes of the file.';
    elsif not exists (select from descriptors where collection = c.id and reads = 'image') then
        raise object_not_in_prerequisite_state using
            message = format('collection %s has no descriptor that is computed from images', source),
            hint = 'Search it with like_vector, or add one with cbidr.add_descriptor.';
    end if;
    clinical := coalesce(nullif(clinical, 'null'), '{}');
    perform check_keys(clinical, attribute_names(c.attributes), 'clinical attribute');
    perform given_sql(a, clinical->(a->>'name'), '') from jsonb_array_elements(c.attributes) a where clinical->(a->>'name') <> 'null';
    insert into uploads (collection, image, clinical, frame, region) values (c.id, image, clinical, frame, region)
    returning id into upload;
    return upload;
end $$;

-- `allowed` is a job kind's options.
create or replace function cbidr_engine.check_options(options jsonb, allowed jsonb) returns void
language plpgsql stable as $$
declare
    wrong record;
begin
    perform check_keys(options, array(select jsonb_object_keys(allowed)), 'option');
    select key, value, rule into wrong
    from jsonb_each(options), lateral (select allowed->key) as rules(rule)
    where not case jsonb_typeof(rule)
        when 'string' then jsonb_typeof(value) = rule #>> '{}'
        when 'array' then rule @> jsonb_build_array(value)
        else jsonb_typeof(value) = 'number' and value between rule->'from' and rule->'to'
             and (rule->>'to' ~ '\.' or value::text !~ '\.') end;
    if found then
        raise invalid_parameter_value using
            message = format('option "%s" cannot be %s', wrong.key, left(wrong.value::text, 200)),
            hint = case jsonb_typeof(wrong.rule)
                when 'string' then format('Give a JSON %s.', wrong.rule #>> '{}')
                when 'array' then format('Give one of %s.', wrong.rule)
                else format('Give a number from %s to %s.', wrong.rule->'from', wrong.rule->'to') end;
    end if;
end $$;

create or replace function cbidr_engine.method_options(method text) returns jsonb
language plpgsql stable as $$
declare
    allowed jsonb := (select options from train_methods where name = method);
begin
    if allowed is null then
        raise invalid_parameter_value using
            message = coalesce('unknown method "' || method || '"', 'train needs the option "method"'),
            hint = (select format('The methods are %s.', string_agg(name, ', ' order by name)) from train_methods);
    end if;
    return allowed || '{"method": "string"}';
end $$;

create or replace function cbidr.submit(collection regclass, job text, options jsonb default '{}') returns bigint
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
    allowed jsonb := (select k.options from job_kinds k where k.name = job);
    image text := options->>'image';
    submitted bigint;
begin
    if allowed is null then
        raise invalid_parameter_value using
            message = format('unknown job "%s"', job),
            hint = (select format('The jobs are %s.', string_agg(k.name, ', ' order by k.name)) from job_kinds k where k.options is not null);
    end if;
    options := coalesce(options, '{}');
    if job = 'train' then
        allowed := allowed || method_options(options->>'method');
    end if;
    perform check_options(jsonb_strip_nulls(options), allowed);
    if job = 'upload' then
        if image !~ '^(\\x[[:xdigit:]]*|[[:alnum:]+/=[:space:]]*)$' then
            raise invalid_text_representation using
                message = format('the image "%s..." is neither base64 nor hex', left(image, 20)), hint = 'Pass encode(bytes, ''base64'').';
        end if;
        return submit_upload(collection, case when starts_with(image, '\x') then image::bytea else decode(image, 'base64') end,
                             options->'clinical', (options->>'frame')::int, options->>'region');
    elsif not has_column_privilege('cbidr_engine.jobs', 'kind', 'insert') then
        raise insufficient_privilege using
            message = format('permission denied to submit "%s"', job), hint = 'It needs the role cbidr_writer.';
    elsif job in ('train', 'tune', 'evaluate') then
        options := learning_options(c, job, jsonb_strip_nulls(options));
    elsif job = 'check' and not may_check(c.id) then
        raise insufficient_privilege using
            message = format('permission denied to check %s', collection), hint = 'That is for the table''s owner, who must see all its rows.';
    end if;
    insert into jobs (collection, kind, options, submitted_by) values (c.id, job, options, current_user) returning id into submitted;
    return submitted;
end $$;
comment on function cbidr.submit is 'Queues an upload, retry, train, tune, evaluate or check job, and returns its id.';

create or replace function cbidr.cancel(collection regclass, job bigint) returns void
language plpgsql set search_path from current as $$
begin
    update jobs j set state = 'failed', message = 'it was cancelled', finished = now()
    where j.id = job and j.collection = (collection_of(cancel.collection)).id and j.submitted_by = current_user and j.finished is null;
    if not found then
        raise no_data_found using
            message = format('you have no open job %s for %s', job, collection), hint = 'cbidr.jobs lists the jobs.';
    end if;
end $$;
comment on function cbidr.cancel is 'Ends a job that the caller submitted. The worker stops at its next report of progress.';

-- Whether work is left, and why it is held up. It tells nothing of any row, so it may see them all.
create or replace function cbidr_engine.backlog(collection int, out busy boolean, out held_up text)
language plpgsql stable strict security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
begin
    select count(*) > 0 or exists (select from job_kinds k where case when k.awaited then is_due(k.due, $1) end),
           min(j.message) filter (where j.state = 'queued' and j.not_before > now()) into busy, held_up
    from jobs j join job_kinds k on k.name = j.kind and k.awaited where j.collection = $1 and j.state in ('queued', 'running');
end $$;

-- True once the job, or without one the collection's backlog, is done. Raises if it cannot be, or not in time.
create or replace function cbidr_engine.has_finished(source regclass, job bigint, waited interval, timeout interval)
returns boolean
language plpgsql set search_path from current as $$
declare
    c collection := collection_of(source);
    j jobs;
    busy boolean;
begin
    if job is null then
        select * into busy, j.message from backlog(c.id);
    else
        select * into j from jobs where id = job and collection = c.id;
        if not found then
            raise no_data_found using
                message = format('you have no job %s for %s', job, source), hint = 'cbidr.jobs lists the jobs of the last day.';
        elsif j.state = 'failed' then
            raise data_exception using
                message = format('%s %s failed: %s', j.kind, job, j.message), hint = 'Mend the cause, and submit it again.';
        end if;
        busy := j.state <> 'done';
    end if;

    if busy and waited > timeout then
        raise query_canceled using
            message = format('the work on %s was not done within %s%s', source, timeout, ': ' || j.message),
            hint = 'It goes on meanwhile; cbidr.status shows how far it is.';
    elsif busy and waited > '10 seconds' then  -- time for a worker that is starting
        perform require_worker();
    end if;
    return not busy;
end $$;

create or replace function cbidr_engine.require_worker() returns void
language plpgsql set search_path from current as $$
begin
    if live_workers() = '{}' then
        raise object_not_in_prerequisite_state using
            message = 'no cbidr worker is running', hint = 'Start one with the command: cbidr worker';
    end if;
end $$;

create or replace function cbidr_engine.refusal_to_commit() returns text
language plpgsql as $$
begin
    commit;
exception when invalid_transaction_termination then
    return sqlerrm;
end $$;

-- A COMMIT under an exception handler always fails, but in other words where the caller forbids it too.
create or replace procedure cbidr_engine.require_top_level(name text)
language plpgsql as $$
begin
    commit;
exception when invalid_transaction_termination then
    if sqlerrm = cbidr_engine.refusal_to_commit() then
        raise invalid_transaction_termination using
            message = pg_catalog.format('cbidr.%s cannot run inside a transaction: the worker sees only what is committed', name),
            hint = 'Call it on its own, with autocommit on. Inside a transaction, use cbidr.submit and wait after COMMIT.';
    end if;
end $$;

-- A procedure that commits can have no SET clause, so these two qualify every name.
create or replace procedure cbidr.wait(collection regclass, job bigint default null, timeout interval default null)
language plpgsql as $$
declare
    started timestamptz := pg_catalog.clock_timestamp();
    pause float8 := 0.005;
begin
    call cbidr_engine.require_top_level('wait');
    loop
        commit;  -- a new snapshot, at any isolation level
        exit when cbidr_engine.has_finished(collection, job, pg_catalog.clock_timestamp() - started, timeout);
        perform pg_catalog.pg_sleep(pause);
        pause := least(pause * 1.2, 0.2);
    end loop;
end $$;
comment on procedure cbidr.wait is 'Waits for a job or, without one, until the collection''s rows are described and indexed.';

create or replace procedure cbidr.upload(
    collection regclass, image bytea, clinical jsonb default null, frame int default null, region text default null,
    timeout interval default '2 minutes', inout id bigint default null)
language plpgsql as $$
begin
    call cbidr_engine.require_top_level('upload');
    perform cbidr_engine.require_worker();
    id := cbidr_engine.submit_upload(collection, image, clinical, frame, region);
    call cbidr.wait(collection, id, timeout);
end $$;
comment on procedure cbidr.upload is 'Has a query image described without adding it to the collection; gives the id for like_upload.';
