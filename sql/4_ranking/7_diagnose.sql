-- Each label's probability, from a soft vote of the labelled cases on each criterion.

create or replace function cbidr_engine.factors(c cbidr_engine.collection) returns jsonb
language sql immutable parallel safe
return (select coalesce(jsonb_agg(coalesce(a->'factor', '1')), '[]') from jsonb_array_elements(c.attributes) a);

-- For each group in the list: the logarithm of its rows' mean exp(-rate * cost). A null group does not vote.
create or replace function cbidr_engine.vote(groups text[], costs float8[], rate float8)
returns table (grouped text, rows bigint, evidence float8)
language sql immutable parallel safe as $$
    with voters as (select * from unnest(groups, costs) as voter(grouped, cost) where grouped is not null),
         lowest as (select grouped, min(cost) as cost from voters group by grouped)
    select grouped, count(*), ln(avg(exp(-least(rate * (voters.cost - lowest.cost), 600)))) - rate * lowest.cost
    from voters join lowest using (grouped) group by grouped, lowest.cost
$$;

-- The fitted rates, coefficients and biases, if they hold for this request.
create or replace function cbidr_engine.calibration_for(r cbidr_engine.request) returns jsonb
language plpgsql stable as $$
begin
    return (
        select nullif(parameters->'fit', 'null') from models
        where descriptor = (r.descriptor).id and kind = 'calibration' and in_use and parameters->'factors' = factors(r.collection)
          and r.distance = 'euclidean' and may_read_all(collection));
end $$;

-- Whether the descriptor was trained on the query's row, its patient, or the same image.
create or replace function cbidr_engine.was_trained_on(r cbidr_engine.request, list cbidr_engine.shortlist) returns boolean
language plpgsql stable as $$
declare
    c collection := r.collection;
    twins bigint[];
    seen boolean;
begin
    if (r.descriptor).recipe is null or r.vector is null then
        return false;
    -- A twin that is filtered out has still shaped the query's vector. A fusion gives 0 to its best row, however far.
    elsif selects(r) or r.distance <> 'euclidean' then
        r.criteria := null;
        r := bare(by_descriptor(r, (r.descriptor).name, 'euclidean'));
        list := measure(r, maybe_within(r, 1e-3));
    end if;
    twins := array(select id from unnest(list.ids, list.image) as x(id, image) where image < 1e-3);
    execute format('select exists (select from %s where id = any($1)) or %s', store('trained', (r.descriptor).id),
        case when c.patient is null or r.own_id is null or not has_column_privilege(c.source, c.patient, 'select') then 'false'
        else format('exists (select from only %1$s own, only %1$s s, %2$s t where own.%3$I = $2 and s.%4$I = own.%4$I and t.id = s.%3$I)',
                    c.source, store('trained', (r.descriptor).id), c.key, c.patient) end)
    into seen using twins || r.own_id, r.own_id;
    return seen;
end $$;

create or replace function cbidr_engine.label_sql(c cbidr_engine.collection) returns text
language plpgsql stable as $$
begin
    perform check_named(c.source, 'label', c.label);
    return group_column_sql(c.source, c.label);
end $$;

create or replace function cbidr.diagnose(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    clinical jsonb default null, weights float8[] default null, k int default 10, descriptor text default null,
    distance text default null, among bigint[] default null, filter jsonb default null, same_patient boolean default false,
    relevant bigint[] default null, irrelevant bigint[] default null)
returns setof cbidr.diagnosis
language plpgsql stable rows 10 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    r request := resolve(collection, subject(like_id, like_upload, like_vector, relevant, irrelevant),
                         coalesce(nullif(clinical, 'null'), '{}'), weights, k, descriptor, distance, among, filter, null, same_patient);
    list shortlist;
    squares float8[];
    fit jsonb := calibration_for(r);
    -- Other voters, or a query without an image, are not what it was fitted for.
    calibrated boolean := fit is not null and not selects(r) and r.vector is not null and r.advice is null
        and coalesce(relevant || irrelevant, '{}') = '{}';
begin
    r.group_by := label_sql(r.collection);
    list := measure(r);
    squares := array(select x * x from unnest(list.image) x);
    fit := coalesce(fit, jsonb_build_object(
        'image_rate', (select coalesce(20 / nullif(avg(x), 0), 0) from unnest(squares, list.groups) as y(x, label) where label is not null),
        'clinical_rate', 2, 'image', 0.5, 'clinical', 0.5, 'doubt', 0.05));
    return query
    with logits as (
        select grouped, ln(image.rows) + coalesce((fit->'biases'->>grouped)::float8, 0)
               + (fit->>'image')::float8 * image.evidence + (fit->>'clinical')::float8 * clinical.evidence as logit
        from vote(list.groups, squares, (fit->>'image_rate')::float8) image
        join vote(list.groups, list.clinical, (fit->>'clinical_rate')::float8) clinical using (grouped)
    ), advised as (  -- with auto, the mean of the vote's log-odds and the ELM's
        select grouped, case when r.advice is null then logit
            else (logit + ln(coalesce((r.advice->'probabilities'->>grouped)::float8, 0) + 1e-3)) / 2 end as logit
        from logits
    ), odds as (
        select grouped, exp(greatest(logit - max(logit) over (), -600)) as odds from advised
    ), support as (
        select grouped, (array_agg(id order by cost, id))[:r.k] as ids
        from unnest(list.ids, topsis_costs(list.image, list.clinical, box_of(list, r.weights)), list.groups) as x(id, cost, grouped)
        group by grouped
    )
    select grouped, (1 - (fit->>'doubt')::float8) * odds / sum(odds) over () + (fit->>'doubt')::float8 / count(*) over (),
           ids, calibrated, (select was_trained_on(r, list) or has_learned(r)),
           descriptor_used(r), r.distance, (r.advice->>'certainty')::float8
    from odds join support using (grouped) order by odds desc, grouped;
end $$;
comment on function cbidr.diagnose is 'Each label with its probability for the query, and the k cases of that label most like it.';
