-- Several criteria combined into one score: by TOPSIS, by a weighted sum, or by weighted ranks.

create or replace function cbidr_engine.check_method(method text) returns void
language plpgsql immutable parallel safe as $$
begin
    if method not in ('topsis', 'sum', 'rank') then
        raise invalid_parameter_value using
            message = format('unknown method "%s"', method), hint = 'The methods are topsis, sum and rank.';
    end if;
end $$;

-- Those of the settings, less any whose descriptor was dropped.
create or replace function cbidr_engine.criteria_in_force(c cbidr_engine.collection) returns jsonb
language plpgsql stable parallel safe set search_path from current as $$
begin
    return (select jsonb_agg(x order by n) from jsonb_array_elements(c.settings->'criteria') with ordinality as listed(x, n)
            where x->>'descriptor' = 'clinical' or (x->>'descriptor' = 'concepts' and c.concepts is not null)
               or exists (select from descriptors d where d.collection = c.id and d.name = x->>'descriptor' and d.state = 'active'));
end $$;

-- Checks the JSON, and gives each criterion's name, distance and scaled weight.
create or replace function cbidr_engine.criteria_of(c cbidr_engine.collection, criteria jsonb) returns cbidr_engine.criterion[]
language plpgsql stable strict as $$
declare
    given jsonb;
    weights float8[];
    x criterion;
    listed criterion[];
begin
    if jsonb_typeof(criteria) <> 'array' or criteria = '[]' or criteria->50 is not null or exists (
            select from jsonb_array_elements(criteria) e
            where jsonb_typeof(e->'descriptor') is distinct from 'string' or jsonb_typeof(e->'weight') not in ('number', 'null')) then
        raise invalid_parameter_value using
            message = format('%s is not a list of 1 to 50 criteria', left(criteria::text, 200)),
            hint = 'Write it as [{"descriptor": "haralick", "distance": "canberra", "weight": 2}, {"descriptor": "clinical"}].';
    end if;
    weights := scaled_weights(array(select coalesce((e->>'weight')::float8, 1) from jsonb_array_elements(criteria) e),
                              jsonb_array_length(criteria));
    for n in 1..cardinality(weights) loop
        given := criteria->(n - 1);
        x.name := given->>'descriptor';
        x.distance := given->>'distance';
        x.weight := weights[n];
        perform check_keys(jsonb_strip_nulls(given), case when x.name in ('clinical', 'concepts') then '{descriptor,weight}'
                                                          else '{descriptor,distance,weight}'::text[] end, 'field');
        if x.name = 'concepts' then
            perform concepts_sql(c);
        elsif x.name <> 'clinical' then
            perform check_distance(d, coalesce(x.distance, d.distances[1])) from descriptor_of(c, x.name) d;
        end if;
        listed := listed || x;
    end loop;
    return listed;
end $$;

-- The set of concepts of the source row `s`.
create or replace function cbidr_engine.concepts_sql(c cbidr_engine.collection) returns text
language plpgsql stable as $$
begin
    perform check_named(c.source, 'concepts', c.concepts);
    perform check_readable(c.source, array[c.concepts]);
    return format('cbidr_engine.as_set(s.%I::text[])', c.concepts);
end $$;

-- A criterion of which the query knows nothing is left out, and the others share its weight.
create or replace function cbidr_engine.by_criteria(
    r cbidr_engine.request, subject cbidr_engine.subject, given jsonb, method text)
returns cbidr_engine.request
language plpgsql stable as $$
declare
    c collection := r.collection;
    criteria criterion[] := criteria_of(c, given);
    x criterion;
    one request;
    total float8;
begin
    perform check_method(method);
    if subject.like_vector is not null
            and (select count(distinct name) from unnest(criteria) where name not in ('clinical', 'concepts')) > 1 then
        raise invalid_parameter_value using
            message = 'like_vector cannot stand for several descriptors', hint = 'Give like_id or like_upload.';
    end if;
    for n in 1..cardinality(criteria) loop
        x := criteria[n];
        if x.name = 'concepts' then
            x.concepts := as_set(subject.concepts);
            if x.concepts is null then
                execute format('select %s from only %s s where s.%I = $1', concepts_sql(c), c.source, c.key)
                into x.concepts using r.own_id;
            end if;
        elsif x.name <> 'clinical' and x.weight > 0 then
            one := by_descriptor(r, x.name, x.distance);
            x := row(x.name, (one.descriptor).id, (one.descriptor).version, one.distance, x.weight,
                     query_vector(one, subject, required => false), null, one.stale);
            r.all_stale := one.all_stale;
            -- One descriptor stands for all: a trained one if there is any, since diagnose warns of those.
            if x.vector is not null and (r.vector is null or (one.descriptor).recipe is not null) then
                r.descriptor := one.descriptor;
                r.vector := x.vector;
            end if;
        end if;
        if x.vector is null and x.concepts is null and not (x.name = 'clinical' and r.attributes <> '[]') then
            x.weight := null;
        end if;
        criteria[n] := x;
    end loop;

    total := (select sum(weight) from unnest(criteria));
    if (total > 0) is not true then
        raise object_not_in_prerequisite_state using
            message = format('the query has nothing to compare by %s', (select string_agg(distinct name, ', ') from unnest(criteria))),
            hint = 'Search by other criteria, or give the query an image, clinical values or concepts.';
    end if;
    foreach x in array criteria loop
        x.weight := x.weight / total;
        r.criteria := r.criteria || x;
    end loop;
    r.distance := coalesce(method, 'topsis');
    return r;
end $$;

-- The template for each criterion in use: %1$s is its place, %2$s its weight and %3$s its column in `criteria_sql`.
create or replace function cbidr_engine.each_criterion(criteria cbidr_engine.criterion[], template text, separator text default ', ')
returns text
language plpgsql stable parallel safe as $$
declare
    parts text[];
begin
    for n in 1..cardinality(criteria) loop
        continue when criteria[n].weight is null;
        parts := parts || format(template, n, format('($9[%s]).weight', n),
                                 case criteria[n].name when 'clinical' then 'clinical' else 'x' || n end);
    end loop;
    return array_to_string(parts, separator);
end $$;

-- For the alternatives that meet the `condition`: `id`, `clinical`, `selected`, `grouped`, `score`, and `value1`, `value2`, …
-- A row that lacks a value has the worst. Parallel workers gather the spreads, and the rows too, as arrays.
create or replace function cbidr_engine.scored_sql(r cbidr_engine.request, condition text) returns text
language plpgsql stable as $$
declare
    x criterion[] := r.criteria;
    gathered text[];
    listed text[];
    factor text := case r.distance
        when 'topsis' then 'factor(%2$s, sum(%3$s * %3$s) + (count(*) - count(%3$s)) * max(%3$s) ^ 2)'
        when 'sum' then 'coalesce(%2$s / nullif(max(%3$s) - min(%3$s), 0), 0)'
        when 'rank' then '%2$s / greatest(count(*) - 1, 1)' end;
    -- A binary search counts the lower values, in less time than a window function takes.
    excess text := case r.distance
        when 'rank' then '(select rows from spread) - width_bucket(-value%1$s, array('
                         'select -coalesce(x, high) from (select unnest(values%1$s), high%1$s from spread) as listed(x, high) order by 1))'
        else 'value%1$s - low%1$s' end;
    kept text := 'id, clinical, selected, grouped, ' || each_criterion(x, 'value%s');
begin
    select array_agg(format('array_agg(%1$s) as %1$s', name)) filter (where varies),
           array_agg(format('%s as %s', case when varies then format('unnest(%s)', name) else constant end, name))
    into gathered, listed
    from (values ('id', true, null), ('clinical', r.attributes <> '[]', '0::float8'), ('selected', selects(r), 'true'),
                 ('grouped', r.group_by is not null, 'null::text')) as carried(name, varies, constant);
    return format($sql$
        with spread as materialized (select count(*) as rows, %s, %s from (%s offset '0') as measured),
        filled as (select *, %s from (select %s, %s from spread) as listed where %s),
        parts as (select %s, %s from filled offset 0)
        $sql$, array_to_string(gathered, ', '),
        each_criterion(x, 'array_agg(%3$s) as values%1$s, coalesce(min(%3$s), 0) as low%1$s, coalesce(max(%3$s), 0) as high%1$s, '
                          || factor || ' as factor%1$s'), criteria_sql(r),
        each_criterion(x, 'coalesce(x%1$s, high%1$s) as value%1$s'), array_to_string(listed, ', '),
        each_criterion(x, 'unnest(values%1$s) as x%1$s, low%1$s, high%1$s, factor%1$s'), condition, kept,
        each_criterion(x, 'factor%1$s * (' || excess || ') as gap%1$s, factor%1$s * (high%1$s - value%1$s) as lead%1$s'))
    || case r.distance
        when 'topsis' then format(
            'select %1$s, closeness(to_best, to_worst) as score '
            'from (select %1$s, sqrt(%2$s) as to_best, sqrt(%3$s) as to_worst from parts offset 0) as gaps',
            kept, each_criterion(x, 'gap%1$s * gap%1$s', ' + '), each_criterion(x, 'lead%1$s * lead%1$s', ' + '))
        -- Rounding lets sums that are equal tie.
        else format('select %s, round((1 - (%s)) * 1e12) / 1e12 as score from parts', kept, each_criterion(x, 'gap%s', ' + ')) end;
end $$;

create or replace function cbidr_engine.fused_sql(r cbidr_engine.request) returns text
language sql stable
return cbidr_engine.scored_sql(r, 'true');

-- The k best selected rows, each with its criteria's values.
create or replace function cbidr_engine.best_fused(r cbidr_engine.request) returns table (id bigint, score float8, distances float8[])
language plpgsql stable set parallel_setup_cost = 400 as $$
begin
    if r.all_stale then
        return;
    end if;
    return query execute format('select id, score, array[%s]::float8[] from (%s) as best',
        (select string_agg(case when x.weight is null then 'null' else 'value' || x.ordinality end, ', ')
         from unnest(r.criteria) with ordinality x),
        first_rows_sql(r, scored_sql(r, case when selects(r) then 'selected' else 'true' end), 'score desc'))
    using r.attributes, r.operands, r.among, r.vector, null::bigint[], r.stale, r.own_id, r.own_patient, r.criteria;
end $$;

create or replace function cbidr.fuse(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    criteria jsonb default null, method text default null, clinical jsonb default null, k int default 10,
    among bigint[] default null, filter jsonb default null, group_by text default null, same_patient boolean default false,
    relevant bigint[] default null, irrelevant bigint[] default null, concepts text[] default null)
returns setof cbidr.fused
language plpgsql stable rows 10 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    subject subject := subject(like_id, like_upload, like_vector, relevant, irrelevant, concepts);
    c cbidr_engine.collection;
    r request;
    used jsonb;
begin
    if criteria is null then
        c := collection_of(collection);
        c.settings := settings_for(c, subject, null);
        criteria := coalesce(criteria_in_force(c), (
            select jsonb_agg(jsonb_build_object('descriptor', d.name) order by d.place) from untrained_descriptors(c.id) d),
            '[{"descriptor": "clinical"}]');
    end if;
    if not criteria @> '[{"descriptor": "clinical"}]' and nullif(clinical, 'null') <> '{}' then
        raise invalid_parameter_value using
            message = 'clinical values are given, but no criterion uses them', hint = 'Add {"descriptor": "clinical"} to the criteria.';
    elsif not criteria @> '[{"descriptor": "concepts"}]' and concepts is not null then
        raise invalid_parameter_value using
            message = 'concepts are given, but no criterion uses them', hint = 'Add {"descriptor": "concepts"} to the criteria.';
    end if;
    r := start_request(collection, subject, case when criteria @> '[{"descriptor": "clinical"}]' then coalesce(nullif(clinical, 'null'), '{}') end,
                       k, among, filter, group_by, same_patient);
    r := by_criteria(r, subject, criteria, coalesce(method, settings_for(r.collection, subject, null)->>'method'));
    used := (select jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
                'descriptor', x.name, 'version', x.version, 'distance', x.distance, 'weight', coalesce(x.weight, 0))))
             from unnest(r.criteria) x);
    return query select t.ordinality::int, t.id, t.score, t.distances, used, r.distance from best_fused(r) with ordinality t;
end $$;
comment on function cbidr.fuse is 'The k best cases by several descriptors, clinical data and concepts together.';
