-- descriptor => 'auto': the ELM predicts the query's class, and that class's parameter is used.

-- The ELM in use, unless a descriptor that it reads has been replaced.
create or replace function cbidr_engine.elm_of(collection int) returns cbidr_engine.models
language plpgsql stable as $$
declare
    elm models;
begin
    select m.id, m.parameters into elm.id, elm.parameters
    from models m where m.collection = $1 and m.kind = 'elm' and m.in_use
      and m.parameters->'inputs' <@ (select jsonb_agg(d.id) from untrained_descriptors($1) d);
    return elm;
end $$;

-- Each class's probability. A feature that the query lacks counts as its mean.
create or replace function cbidr_engine.predict(r cbidr_engine.request, subject cbidr_engine.subject, elm cbidr_engine.models)
returns jsonb
language plpgsql stable as $$
declare
    inputs vector;
    hidden vector;
begin
    with vectors as materialized (
        select d.id, query_vector(by_descriptor(r, d.name, 'euclidean'), subject, required => false)::real[] as v
        from descriptors d where d.id = any(numbers(elm.parameters->'inputs'))
    )
    select (array_agg(coalesce(round(greatest(least((v[f.index] - f.mean) / f.scale, 4), -4) * 1e6) / 1e6 * (v is not null)::int, 0)
                      order by n) || 1::float8)::vector
    into inputs
    from rows from (jsonb_to_recordset(elm.parameters->'features') as (descriptor int, index int, mean float8, scale float8))
        with ordinality as f(descriptor, index, mean, scale, n)
    join vectors on vectors.id = f.descriptor;
    hidden := array(select tanh(inner_product(weights, inputs)) from unnest(model_array(elm.id, 'hidden')) weights) || 1::float8;
    return (
        select jsonb_object_agg(class, odds / total)
        from (select class, odds, sum(odds) over () as total
              from (select class, exp(greatest((output - max(output) over ()) * (elm.parameters->>'sharpness')::float8, -30)) as odds
                    from unnest(members(elm.parameters->'classes'), model_array(elm.id, 'outputs')) as x(class, weights),
                         inner_product(weights, hidden) output) as weighed) as summed);
end $$;

-- Sets the request's descriptor, distance and vector, and its `advice`. Without `asked`, that is where auto is only
-- configured, it leaves a request that the meta-learner cannot serve as it is.
create or replace function cbidr_engine.by_meta_learner(r cbidr_engine.request, subject cbidr_engine.subject, asked boolean)
returns cbidr_engine.request
language plpgsql stable as $$
declare
    c collection := r.collection;
    elm models := elm_of(c.id);
    probabilities jsonb;
    predicted text;
    choice record;
    advised request;
begin
    if elm.id is null or (subject.like_vector is not null and (select count(*) from untrained_descriptors(c.id)) > 1) then
        if not asked then
            return r;
        end if;
        perform label_sql(c);
        if not may_read_all(c.id) then
            raise insufficient_privilege using
                message = format('permission denied for descriptor "auto" of %s', c.source),
                hint = 'It was learned from all rows and columns, so it needs them all. Name a descriptor.';
        elsif elm.id is not null then
            raise invalid_parameter_value using
                message = 'like_vector cannot stand for the several descriptors that "auto" reads', hint = 'Give like_id or like_upload.';
        end if;
        raise object_not_in_prerequisite_state using
            message = format('descriptor "auto" has not learned from %s yet', c.source),
            hint = format('It takes 10 labelled patients and two labels, and then the worker: CALL cbidr.wait(%L);', c.source);
    end if;

    probabilities := predict(r, subject, elm);
    predicted := (select key from jsonb_each(probabilities) order by value desc, key limit 1);
    -- After the class's own parameter come the best overall, for a new class or a query that lacks the descriptor.
    for choice in
        select descriptor, distance, coalesce(max(hit_ratio) filter (where label = predicted), max(overall_hit_ratio)) as hit_ratio
        from associations_of(c.id) where label is not null group by descriptor, distance
        order by bool_or(chosen and label = predicted) desc, bool_or(best_overall) desc, max(overall_hit_ratio) desc, descriptor, distance
    loop
        advised := by_descriptor(r, choice.descriptor, choice.distance);
        advised.vector := query_vector(advised, subject, required => false);
        if advised.vector is not null then
            -- 1 - (e1 + (1 - e1) e2), for the ELM's error ratio e1 and the nearest neighbour's e2.
            advised.advice := jsonb_build_object('predicted', predicted, 'probabilities', probabilities, 'certainty',
                (elm.parameters->>'right')::float8 / (elm.parameters->>'asked')::float8 * choice.hit_ratio);
            return advised;
        end if;
    end loop;
    return r;
end $$;

-- Whether the ELM has learned the query's row, or another of its patient.
create or replace function cbidr_engine.has_learned(r cbidr_engine.request) returns boolean
language sql stable
return case when r.advice is null then false
            else cbidr_engine.own_case_among(r, format('select id from learned where collection = %s', (r.collection).id)) end;

create or replace function cbidr.opinion(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    k int default 10, descriptor text default 'auto', distance text default null, among bigint[] default null,
    filter jsonb default null, same_patient boolean default false, relevant bigint[] default null, irrelevant bigint[] default null)
returns setof cbidr.opinion
language plpgsql stable rows 1 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    r request := resolve(collection, subject(like_id, like_upload, like_vector, relevant, irrelevant), null, null, k,
                         coalesce(descriptor, 'auto'), distance, among, filter, null, same_patient);
    label text := label_sql(r.collection);
    ids bigint[];
begin
    r.filter := concat_ws(' and ', r.filter, label || ' is not null');
    ids := array(select n.id from neighbours(r, nearest(r), 'infinity') n order by n.rank);
    -- A tie goes to the label with the nearest row.
    return query execute format(
        'select %s collate "default", count(*)::int, ($2->>''certainty'')::float8, $2->>''predicted'', $3, $4, $1, $5 '
        'from unnest($1) with ordinality as listed(id, n) join only %s s on s.%I = listed.id group by 1 order by 2 desc, min(n) limit 1',
        '(' || label || ')', (r.collection).source, (r.collection).key)
    using ids, r.advice, descriptor_used(r), r.distance, has_learned(r) or (r.descriptor).recipe is not null and was_trained_on(r, nearest(r));
end $$;
comment on function cbidr.opinion is
    'The majority label of the k nearest labelled cases, under the parameter that the meta-learner chooses, with its certainty.';

create or replace view cbidr.associations with (security_invoker) as
select c.source as collection, a.*
from cbidr_engine.collections c
join cbidr_engine.meta_learners m on m.collection = c.id,
     cbidr_engine.associations_of(c.id) a
where c.scratch_for is null and exists (select from pg_class where oid = c.source);
comment on view cbidr.associations is 'Each class''s hit ratio under each descriptor and distance; auto uses the chosen ones.';
