-- The public views. Each shows what the caller may see, and no more.

create or replace function cbidr_engine.shown_coding(c cbidr_engine.collection) returns jsonb
language sql stable set search_path from current set timezone = 'UTC' as $$
    select coalesce(jsonb_object_agg(a->>'name', jsonb_strip_nulls(jsonb_build_object(
        'kind', a->'kind', 'order', a->'order', 'weight', coalesce(a->'factor', '1'),
        'edges', case when a->>'kind' <> 'date' then nullif(a->'edges', '[]') else (
            select jsonb_agg(case a->>'type' when 'date' then to_jsonb(edge::date) else to_jsonb(edge) end)
            from unnest(numbers(a->'edges')) seconds, to_timestamp(seconds) edge) end))), '{}')
    from jsonb_array_elements(fitted_for_caller(c, c.attributes)) a
$$;

create or replace view cbidr.collections with (security_invoker) as
select stored.source as collection, c.key, c.image, c.frame, c.region, c.embedding,
       cbidr_engine.attribute_names(c.attributes) as clinical, c.label, c.patient, c.series, c.concepts,
       cbidr_engine.shown_coding(c) as coding,
       array(select d.name from cbidr_engine.descriptors d where d.collection = c.id and d.state = 'active' order by d.place)
           as descriptors,
       case when c.settings ? 'auto' then 'auto' else c.settings->>'descriptor' end as descriptor,
       c.settings->>'distance' as distance,
       cbidr_engine.numbers(c.settings->'weights') as weights,
       cbidr_engine.criteria_in_force(c) as criteria, coalesce(c.settings->>'method', 'topsis') as method,
       stored.tuned ?| '{descriptor,tagging}' as tuned, cbidr_engine.descriptor_view(c.id) as descriptor_view, stored.shards
from cbidr_engine.collections stored, cbidr_engine.inspect(stored) c
where stored.scratch_for is null and exists (select from pg_class where oid = stored.source);
comment on view cbidr.collections is 'Each collection''s columns, coding, descriptors and settings.';

create or replace function cbidr_engine.count_rows(
    c cbidr_engine.collection, d cbidr_engine.descriptors,
    out rows bigint, out described bigint, out pending bigint, out failed bigint, out absent bigint)
language plpgsql stable set search_path from current as $$
begin
    if c.fault is not null or not may_count(d) then
        return;
    end if;
    execute format($sql$
        with void as (select id from %1$s where change = any($2)),
             trusted as (select not exists (select from %1$s where id is null) as at_all)
        select (select count(%2$I) from only %3$s),
               (select case when at_all then count_vectors($1, array(select id from void)) else 0 end from trusted),
               count(cause), count(*) - count(cause)
        from %4$s x, trusted where descriptor = $1 and at_all and not exists (select from void where id = x.id)
        $sql$, store('log', c.id), c.key, c.source, store('skips', c.id))
    into rows, described, failed, absent using d.id, voiding_changes(d);
    pending := rows - described - failed - absent;
end $$;

-- The changes that the worker has yet to see, and the seconds since the oldest was made or the oldest pending row was queued.
create or replace function cbidr_engine.waiting_work(d cbidr_engine.descriptors, out changes bigint, out backlog_seconds int)
language plpgsql stable set search_path from current as $$
begin
    if may_read(d.collection, '{key}', false) then
        execute format($sql$
            select count(*), greatest(0, floor(extract(epoch from statement_timestamp()
                - least(min(at), (select min(at) from %s where descriptor = $1), $2)))) from %s
            $sql$, store('pending', d.collection), store('log', d.collection))
        into changes, backlog_seconds using d.id, case when not d.queued then d.made end;
    end if;
end $$;

create or replace view cbidr.status with (security_invoker) as
select stored.source as collection, d.name as descriptor, d.version, d.state = 'active' as active, counted.*, waiting.*,
       exists (select from cbidr_engine.indexes i where i.descriptor = d.id) as indexed,
       case when not pg_is_in_recovery() then cardinality(cbidr_engine.live_workers()) end as workers,  -- a replica cannot tell
       coalesce(c.fault, (cbidr_engine.backlog(case when c.fault is null then c.id end)).held_up) as problem
from cbidr_engine.collections stored
join cbidr_engine.descriptors d on d.collection = stored.id and d.state <> 'retired'
cross join cbidr_engine.inspect(stored) c
cross join cbidr_engine.count_rows(c, d) counted
left join lateral (select * from cbidr_engine.waiting_work(d) where c.fault is null offset 0) waiting on true
where stored.scratch_for is null and exists (select from pg_class where oid = stored.source);
comment on view cbidr.status is
    'For each descriptor: the rows that are described, pending, failed or absent; the backlog''s age; live workers; what holds them up.';

create or replace view cbidr.jobs with (security_invoker) as
select j.id, c.source as collection, j.kind, j.state, j.priority, j.attempts, j.progress, j.stage, j.message, j.result,
       j.submitted_by, j.submitted, j.not_before, j.finished
from cbidr_engine.jobs j join cbidr_engine.collections c on c.id = j.collection
where c.scratch_for is null;
comment on view cbidr.jobs is 'Open work, and the last day''s submitted jobs.';

create or replace function cbidr_engine.failures_of(c cbidr_engine.collection, d cbidr_engine.descriptors)
returns table (id bigint, cause text, at timestamptz)
language plpgsql stable set search_path from current as $$
begin
    if c.fault is null then
        return query execute format(
            'select id, cause, at from %s x where descriptor = $1 and cause is not null '
            'and not exists (select from %2$s where id = x.id and change = any($2)) and not exists (select from %2$s where id is null)',
            store('skips', c.id), store('log', c.id))
        using d.id, voiding_changes(d);
    end if;
end $$;

create or replace view cbidr.failures with (security_invoker) as
select stored.source as collection, f.id, d.name as descriptor, f.cause, f.at
from cbidr_engine.collections stored
join cbidr_engine.descriptors d on d.collection = stored.id and d.state <> 'retired'
cross join cbidr_engine.inspect(stored) c
cross join cbidr_engine.failures_of(c, d) f;
comment on view cbidr.failures is 'The rows that could not be described, and why.';

create or replace view cbidr.evaluations with (security_invoker) as
select e.id, c.source as collection, e.made, s.*, e.summary, e.report
from cbidr_engine.evaluations e join cbidr_engine.collections c on c.id = e.collection,
     jsonb_to_record(e.summary) as s(
         split text, variant text, top1 float8, top5 float8, precision_at_10 float8, map_at_10 float8, diagnosis_accuracy float8,
         concept_f1 float8);
comment on view cbidr.evaluations is 'Each evaluation''s main figures, all of its figures as summary, and its HTML report.';

create or replace view cbidr.evaluation_queries with (security_invoker) as
select * from cbidr_engine.evaluation_queries;
comment on view cbidr.evaluation_queries is 'What each query of an evaluation found.';

create or replace view cbidr.distances with (security_invoker) as
select name, metric, suits, owner from cbidr_engine.distances;
comment on view cbidr.distances is 'The distances: cbidr''s own, and those that users added.';

create or replace view cbidr.presets with (security_invoker) as
select name, descriptors, settings from cbidr_engine.presets;
comment on view cbidr.presets is 'What cbidr.apply_preset can apply.';

create or replace view cbidr.vocabulary with (security_invoker) as
select c.source as collection, v.concept, v.name, v.semantic_type
from cbidr_engine.vocabulary v join cbidr_engine.collections c on c.id = v.collection;
comment on view cbidr.vocabulary is 'The names and semantic types of each collection''s concepts.';

create or replace view cbidr.marks with (security_invoker) as
select c.source as collection, m.like_id, m.like_upload, m.id, m.relevant, m.made
from cbidr_engine.marks m join cbidr_engine.collections c on c.id = m.collection
where m.owner = current_user;
comment on view cbidr.marks is 'The results that you marked as relevant or not, for each query.';
