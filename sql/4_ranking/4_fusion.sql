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

-- One criterion's part in the score, from its value `x`. TOPSIS has two: the gaps to the best and to the worst.
create or replace function cbidr_engine.part_sql(method text, x text, weight text) returns text[]
language sql immutable parallel safe
return case method
    when 'sum' then array[format(
        'coalesce(%2$s * (%1$s - min(%1$s) over ()) / nullif(max(%1$s) over () - min(%1$s) over (), 0), 0)', x, weight)]
    when 'rank' then array[format('%2$s * percent_rank() over (order by %1$s)', x, weight)]
    else array[format('(factor(%2$s, sum(%1$s * %1$s) over ()) * (%1$s - min(%1$s) over ())) ^ 2', x, weight),
               format('(factor(%2$s, sum(%1$s * %1$s) over ()) * (max(%1$s) over () - %1$s)) ^ 2', x, weight)] end;

-- `id`, `score` and `distances` of all alternatives, in a statement with the parameters of `measure`.
create or replace function cbidr_engine.fused_sql(r cbidr_engine.request) returns text
language plpgsql stable as $$
declare
    c collection := r.collection;
    x criterion;
    own text;
    measured text[];
    joins text[];
    images text[];
    filled text[];
    distances text[];
    parts text[];
begin
    for n in 1..cardinality(r.criteria) loop
        x := r.criteria[n];
        own := format('($9[%s])', n);
        distances := distances || case when x.weight is null then 'null' else 'x' || n end;
        continue when x.weight is null;
        measured := measured || format('%s as x%s', case x.name
            when 'clinical' then clinical_sql(r.attributes, coded_columns(r.attributes))
            when 'concepts' then format('jaccard_term(%s, %s.concepts)', concepts_sql(c), own)
            else format('d%s.value', n) end, n);
        if x.descriptor is not null then
            images := images || format('d%s.value', n);
            joins := joins || format(
                'join (select id, %1$s as value from %2$s where id <> all(%7$s.stale) union all '
                '      select id, null from %3$s where id <> all(%7$s.stale) and descriptor = %4$s and cause is null offset 0) d%5$s '
                'on d%5$s.id = s.%6$I', distance_sql(x.distance, 'v', own || '.vector'),
                store('vectors', x.descriptor), store('skips', c.id), x.descriptor, n, c.key, own);
        end if;
        filled := filled || format('coalesce(x%1$s, max(x%1$s) over (), 0) as x%1$s', n);  -- absent: the worst value
        parts := parts || array[part_sql(r.distance, 'x' || n, own || '.weight')];
    end loop;
    return format($sql$
        select id, %s as score, array[%s]::float8[] as distances
        from (select id, %s from (select s.%I::bigint as id, %s from only %s s %s where %s and %s) as measured) as filled
        $sql$,
        -- Rounding lets sums that are equal tie.
        case r.distance when 'topsis' then 'closeness(sqrt(' || array_to_string(parts[:][1:1], ' + ') || '), sqrt('
                                           || array_to_string(parts[:][2:2], ' + ') || '))'
             else 'round((1 - (' || array_to_string(parts, ' + ') || ')) * 1e12) / 1e12' end,
        array_to_string(distances, ', '), array_to_string(filled, ', '), c.key, array_to_string(measured, ', '), c.source,
        array_to_string(joins, ' '), alternative_sql(r, format('s.%I', c.key)),
        coalesce('num_nonnulls(' || array_to_string(images, ', ') || ') > 0', format('s.%I is not null', c.key)));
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
    c cbidr_engine.collection := collection_of(collection);
    r request;
    list shortlist;
    matrix float8[];
    used jsonb;
begin
    c.settings := settings_for(c, subject, null);
    criteria := coalesce(criteria, criteria_in_force(c), (
        select jsonb_agg(jsonb_build_object('descriptor', d.name) order by d.place) from meta_descriptors(c.id) d),
        '[{"descriptor": "clinical"}]');
    if not criteria @> '[{"descriptor": "clinical"}]' and nullif(clinical, 'null') <> '{}' then
        raise invalid_parameter_value using
            message = 'clinical values are given, but no criterion uses them', hint = 'Add {"descriptor": "clinical"} to the criteria.';
    elsif not criteria @> '[{"descriptor": "concepts"}]' and concepts is not null then
        raise invalid_parameter_value using
            message = 'concepts are given, but no criterion uses them', hint = 'Add {"descriptor": "concepts"} to the criteria.';
    end if;
    r := start_request(collection, subject, case when criteria @> '[{"descriptor": "clinical"}]' then coalesce(nullif(clinical, 'null'), '{}') end,
                       k, among, filter, group_by, same_patient);
    r := by_criteria(r, subject, criteria, coalesce(method, c.settings->>'method'));
    if r.all_stale then
        return;
    end if;
    execute format('select array_agg(d.id), array_agg(-d.score), array_agg(d.distances), %s from (%s) d join only %s s on s.%I = d.id where %s',
                   coalesce('array_agg(' || r.group_by || ')', 'null::text[]'), fused_sql(r), c.source, c.key, selection_sql(r))
    into list.ids, list.image, matrix, list.groups
    using r.attributes, r.operands, r.among, r.vector, null::bigint[], r.stale, r.own_id, r.own_patient, r.criteria;
    used := (select jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
                'descriptor', x.name, 'version', x.version, 'distance', x.distance, 'weight', coalesce(x.weight, 0))))
             from unnest(r.criteria) x);
    return query
    select t.rank, t.id, 0 - t.cost, array(select unnest(matrix[t.n:t.n])), used, r.distance
    from best(list, list.image, r.k) t order by t.rank;
end $$;
comment on function cbidr.fuse is 'The k best cases by several descriptors, clinical data and concepts together.';
