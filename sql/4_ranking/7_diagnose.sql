-- Each label's probability, from a soft vote of the labelled cases on each criterion.

create or replace function cbidr_engine.factors(c cbidr_engine.collection) returns jsonb
language sql immutable parallel safe
return (select coalesce(jsonb_agg(coalesce(a->'factor', '1')), '[]') from jsonb_array_elements(c.attributes) a);

-- The selected alternatives of each group, and the others under the group null. Parallel workers can do all of this.
create or replace function cbidr_engine.groups_of(r cbidr_engine.request)
returns table (grouped text, ids bigint[], image float8[], clinical float8[],
               image_spread cbidr_engine.spread, clinical_spread cbidr_engine.spread)
language plpgsql stable set parallel_setup_cost = 400 as $$
begin
    if not r.all_stale then
        return query execute format($sql$
            select (case when selected then grouped end) collate "default", array_agg(id), array_agg(image), array_agg(clinical),
                   row(sum(image * image), min(image), max(image))::spread,
                   row(sum(clinical * clinical), min(clinical), max(clinical))::spread
            from (%s) as alternatives group by case when selected then grouped end
            $sql$, alternatives_sql(r))
        using r.attributes, r.operands, r.among, r.vector, null::bigint[], r.stale, r.own_id, r.own_patient, r.criteria;
    end if;
end $$;

create or replace function cbidr_engine.shortlist_of(
    ids bigint[], image float8[], image_spread cbidr_engine.spread default null, clinical_spread cbidr_engine.spread default null)
returns cbidr_engine.shortlist
language plpgsql immutable parallel safe as $$
declare
    list shortlist;
begin
    list.ids := ids;
    list.image := image;
    list.image_spread := image_spread;
    list.clinical_spread := clinical_spread;
    return list;
end $$;

-- The logarithm of the mean exp(-rate * cost), where a cost is a distance or its square.
create or replace function cbidr_engine.vote(distances float8[], lowest float8, rate float8, squared boolean) returns float8
language plpgsql immutable parallel safe as $$
declare
    least_cost float8 := case when squared then lowest * lowest else lowest end;
begin
    return (select ln(sum(exp(greatest(rate * (least_cost - case when squared then x * x else x end), -600))) / count(*)) - rate * least_cost
            from (select unnest(distances)) as listed(x));
end $$;

-- The k rows that search ranks highest. Few are scored. Inside the box, the squared gaps to the best and to the worst corner
-- sum to at most the squared diagonal, so a row that reaches the k-th score of a sample lies near the best.
create or replace function cbidr_engine.support(ids bigint[], image float8[], clinical float8[], box cbidr_engine.score_box, k int)
returns bigint[]
language plpgsql stable parallel safe as $$
declare
    sample int := cardinality(ids) / 32;
    score float8;
    reach float8;
begin
    if sample >= k then
        score := (select -cost - 1e-7 from unnest(topsis_costs(image[:sample], clinical[:sample], box)) cost
                  order by cost offset k - 1 limit 1);
        reach := (box.image_range ^ 2 + box.clinical_range ^ 2) * (1 - score) ^ 2 / (score ^ 2 + (1 - score) ^ 2);
        select array_agg(id), array_agg(x), array_agg(y) into ids, image, clinical
        from (select unnest(ids), unnest(image), unnest(clinical)) as listed(id, x, y)
        where score <= 0 or (box.image_factor * (x - box.image_low)) ^ 2 + (box.clinical_factor * (y - box.clinical_low)) ^ 2 <= reach;
    end if;
    return array(select t.id from best(shortlist_of(ids, image), topsis_costs(image, clinical, box), k) t order by t.rank);
end $$;

-- The fitted rates, coefficients and biases, if they hold for this request.
create or replace function cbidr_engine.calibration_for(r cbidr_engine.request) returns jsonb
language plpgsql stable as $$
begin
    return (
        select nullif(parameters->'fit', 'null') from models
        where descriptor = (r.descriptor).id and kind = 'calibration' and in_use and parameters->'factors' = factors(r.collection)
          and r.distance = 'euclidean' and may_read_all(collection));
end $$;

-- Rows that are nearer than this count as the same image.
create or replace function cbidr_engine.twin_radius() returns float8
language sql immutable parallel safe
return 1e-3;

-- Whether the query's row, or another of its patient, is among those whose `id` the statement `listing` gives.
create or replace function cbidr_engine.own_case_among(r cbidr_engine.request, listing text) returns boolean
language plpgsql stable as $$
declare
    c collection := r.collection;
    seen boolean;
begin
    if r.own_id is null then
        return false;
    end if;
    execute format('select exists (select from (%4$s) t where t.id = $1) or exists ('
                   'select from only %1$s own, only %1$s s, (%4$s) t where own.%2$I = $1 and s.%3$I = own.%3$I and t.id = s.%2$I)',
                   c.source, c.key, case when has_column_privilege(c.source, c.patient, 'select') then c.patient else c.key end, listing)
    into seen using r.own_id;
    return seen;
end $$;

-- Whether the descriptor was trained on the query's row, its patient, or the same image.
create or replace function cbidr_engine.was_trained_on(r cbidr_engine.request, list cbidr_engine.shortlist) returns boolean
language plpgsql stable as $$
declare
    trained text := store('trained', (r.descriptor).id);
    twins bigint[];
    seen boolean;
begin
    if (r.descriptor).recipe is null or r.vector is null then
        return false;
    -- A twin that is filtered out has still shaped the query's vector. A fusion gives 0 to its best row, however far.
    elsif selects(r) or r.distance <> 'euclidean' then
        r.criteria := null;
        r := bare(by_descriptor(r, (r.descriptor).name, 'euclidean'));
        list := measure(r, maybe_within(r, twin_radius()));
    end if;
    twins := array(select id from unnest(list.ids, list.image) as x(id, image) where image < twin_radius());
    execute format('select exists (select from %s where id = any($1))', trained) into seen using twins;
    return seen or own_case_among(r, 'select id from ' || trained);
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
    fit jsonb := calibration_for(r);
    -- Other voters, or a query without an image, are not what it was fitted for.
    calibrated boolean := fit is not null and not selects(r) and r.vector is not null and r.advice is null
        and coalesce(relevant || irrelevant, '{}') = '{}';
begin
    r.group_by := label_sql(r.collection);
    fit := coalesce(fit, '{"clinical_rate": 2, "image": 0.5, "clinical": 0.5, "doubt": 0.05}');
    return query
    with groups as materialized (select * from groups_of(r)),
    whole as materialized (
        select box_of(shortlist_of(null, null,
                   row(sum((image_spread).squares), min((image_spread).low), max((image_spread).high))::spread,
                   row(sum((clinical_spread).squares), min((clinical_spread).low), max((clinical_spread).high))::spread), r.weights) as box,
               coalesce((fit->>'image_rate')::float8, 20 * sum(cardinality(ids)) filter (where grouped is not null)
                        / nullif(sum((image_spread).squares) filter (where grouped is not null), 0), 0) as image_rate
        from groups
    ), logits as (
        select grouped, ln(cardinality(ids)) + coalesce((fit->'biases'->>grouped)::float8, 0)
               + (fit->>'image')::float8 * vote(image, (image_spread).low, image_rate, squared => true)
               + (fit->>'clinical')::float8 * vote(g.clinical, (clinical_spread).low, (fit->>'clinical_rate')::float8, squared => false) as logit,
               support(ids, image, g.clinical, box, r.k) as ids
        from groups g, whole where grouped is not null offset 0
    ), advised as (  -- with auto, the mean of the vote's log-odds and the ELM's
        select grouped, ids, case when r.advice is null then logit
            else (logit + ln(coalesce((r.advice->'probabilities'->>grouped)::float8, 0) + 1e-3)) / 2 end as logit
        from logits
    ), odds as (
        select grouped, ids, exp(greatest(logit - max(logit) over (), -600)) as odds from advised
    )
    select grouped, (1 - (fit->>'doubt')::float8) * odds / sum(odds) over () + (fit->>'doubt')::float8 / count(*) over (), ids, calibrated,
           (select was_trained_on(r, shortlist_of(array_agg(id), array_agg(image))) or has_learned(r)
            from (select unnest(g.ids), unnest(g.image) from groups g
                  where (r.descriptor).recipe is not null and (image_spread).low < twin_radius()) as near(id, image)),
           descriptor_used(r), r.distance, (r.advice->>'certainty')::float8
    from odds order by odds desc, grouped collate "C";
end $$;
comment on function cbidr.diagnose is 'Each label with its probability for the query, and the k cases of that label most like it.';
