-- Tagging a query with concepts: by the vote of its neighbours, by a classifier, or by a blend of the two.

create or replace function cbidr_engine.check_tagging(given jsonb) returns void
language plpgsql stable as $$
begin
    perform check_options(given, '{
        "method": ["nearest", "vote", "classifier", "blend"], "k": {"from": 1, "to": 1000},
        "threshold": {"from": 0, "to": 1.0}, "classifier": "string", "blend": {"from": 0, "to": 1.0}}');
end $$;

-- A blend or a classifier that is named without a method stands for the method too.
create or replace function cbidr_engine.with_method(settings jsonb) returns jsonb
language sql immutable parallel safe
return case when settings ? 'blend' then '{"method": "blend"}' when settings ? 'classifier' then '{"method": "classifier"}'
            else '{}' end::jsonb || coalesce(settings, '{}');

-- A classifier is a descriptor whose model names a concept for each component.
create or replace function cbidr_engine.classifiers(collection int) returns table (id int, name text, parameters jsonb)
language sql stable parallel safe as $$
    select d.id, d.name, m.parameters
    from descriptors d join models m on m.descriptor = d.id and m.in_use and m.parameters ? 'concepts'
    where d.collection = $1 and d.state = 'active'
$$;

-- What tune chose gives way to what the user `wants`, and goes whole if that is another descriptor, distance or classifier.
-- Nor does it serve a `bare` vector, or a caller who may not read all that it was learned from.
create or replace function cbidr_engine.tuned_tagging(stored cbidr_engine.collections, wants jsonb, bare boolean) returns jsonb
language plpgsql stable as $$
declare
    tuned jsonb := stored.tuned->'tagging';
begin
    if tuned is null or bare or not may_read_all(stored.id)
            or exists (select from unnest('{descriptor,distance,classifier}'::text[]) key
                       where wants ? key and wants->key is distinct from tuned->key) then
        return '{}';
    -- Another kind of model may have been trained under its classifier's name since.
    elsif tuned ? 'classifier' and not exists (select from classifiers(stored.id) where name = tuned->>'classifier') then
        return '{}';
    elsif stored.configured ?| '{descriptor,distance,auto}' then
        tuned := tuned - '{descriptor,distance}'::text[];
    end if;
    -- Its numbers hold for its own method alone.
    return case when wants->'method' <> tuned->'method' then tuned - '{k,threshold,blend}'::text[] else tuned end;
end $$;

create or replace function cbidr_engine.tagging_for(stored cbidr_engine.collections, arguments cbidr_engine.tagging, bare boolean)
returns cbidr_engine.tagging
language plpgsql stable as $$
declare
    given jsonb := jsonb_strip_nulls(to_jsonb(arguments));
    wants jsonb := with_method(stored.configured->'tagging') || with_method(given);
    t tagging;
begin
    if given - '{descriptor,distance}'::text[] <> '{}' then
        perform check_tagging(given - '{descriptor,distance}'::text[]);
    end if;
    t := jsonb_populate_record(t, '{"method": "vote"}' || tuned_tagging(stored, wants, bare) || wants);
    -- What was tuned for searches knows the label, and nothing of the concepts.
    if t.descriptor is null and stored.tuned ? 'descriptor' and not stored.configured ? 'auto' then
        t.descriptor := (inspect(stored)).untuned->>'descriptor';
    end if;
    if t.method = 'nearest' and t.k > 1 and arguments.method is null and (arguments.k is not null or not wants ? 'method') then
        t.method := 'vote';
    elsif (t.method = 'nearest' and arguments.k > 1) or (t.method <> 'blend' and arguments.blend is not null)
            or (t.method in ('nearest', 'vote') and arguments.classifier is not null) then
        raise invalid_parameter_value using
            message = format('%s does not go with method "%s"', given - '{method,descriptor,distance,threshold}'::text[], t.method),
            hint = 'nearest takes one neighbour, classifier is for the methods classifier and blend, and blend for the method blend.';
    end if;
    t.k := case t.method when 'nearest' then 1 else coalesce(t.k, 30) end;
    t.blend := case t.method when 'blend' then coalesce(t.blend, 0.5) when 'classifier' then 1 else 0 end;
    return t;
end $$;

-- The k nearest selected rows whose concepts are known, each with its list as text in `groups`.
-- They are taken from `list`, or without one from the nearest few of all rows.
create or replace function cbidr_engine.voters_among(r cbidr_engine.request, list cbidr_engine.shortlist)
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    c collection := r.collection;
    voters shortlist;
begin
    execute format($sql$
        select array_agg(id), array_agg(distance), array_agg(concepts)
        from (select * from (%s) as near(id, distance),
                   lateral (select s.%I::text from only %s s where s.%I = near.id and %s and %s offset 0) as known(concepts)
              where concepts is not null order by distance, id limit $1) as voters
        $sql$,
        case when list.ids is not null then 'select * from unnest($5, $9) order by 2, 1'
             else format('select * from stored_nearest(%s, %L, $4, 4::bigint * $1 + 100, $6) order by 2, 1', (r.descriptor).id, r.distance) end,
        c.concepts, c.source, c.key, alternative_sql(r, 'near.id'), selection_sql(r))
    into voters.ids, voters.image, voters.groups
    using r.k, r.operands, r.among, r.vector, list.ids, r.stale, r.own_id, r.own_patient, list.image;
    return voters;
end $$;

-- Where no selection, index or sieve can spare distances, one statement mostly finds the rows and reads their concepts.
create or replace function cbidr_engine.voters(r cbidr_engine.request) returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    known text := concepts_sql(r.collection) || ' is not null';
    list shortlist;
    voters shortlist;
begin
    if r.all_stale then
        return null;
    elsif not selects(r) and (usable_index(r)).descriptor is null
            and (r.distance = 'euclidean' or (distance_named(r.distance)).sieve is null) then
        voters := voters_among(r, null);
        if cardinality(voters.ids) = r.k then
            return voters;
        end if;
    end if;
    -- Only the first k of a list are sure to be the nearest. A filter costs much, and is seldom needed.
    for attempt in 1..2 loop
        list := nearest(r);
        select array_agg(id), array_agg(cost) into list.ids, list.image from best(list, list.image, r.k);
        exit when list.ids is null;
        voters := voters_among(r, list);
        exit when voters.ids = list.ids;
        r.filter := concat_ws(' and ', r.filter, known);
    end loop;
    return voters;
end $$;

-- Without a name, it is the `preferred` descriptor if that is one, or else the last that was trained.
create or replace function cbidr_engine.classifier_of(c cbidr_engine.collection, inout name text, preferred int, out parameters jsonb)
language plpgsql stable as $$
declare
    wanted text := name;
begin
    if not may_read_all(c.id) then
        raise insufficient_privilege using
            message = format('permission denied for the classifiers of %s', c.source),
            hint = 'They were learned from all rows and columns, so they need them all. Use the method vote.';
    end if;
    select x.name, x.parameters into name, parameters from classifiers(c.id) x
    where x.name = coalesce(wanted, x.name) order by x.id = preferred desc, x.id desc limit 1;
    if not found then
        raise undefined_object using
            message = format('collection %s has no classifier%s', c.source, ' "' || wanted || '"'),
            hint = format('This trains one: cbidr train %s multilabel --recipe head', c.source);
    end if;
end $$;

create or replace function cbidr_engine.classified(r cbidr_engine.request, subject cbidr_engine.subject, classifier text)
returns cbidr_engine.prediction
language plpgsql stable as $$
declare
    model record := classifier_of(r.collection, classifier, (r.descriptor).id);
    own request;
    p prediction;
    trained boolean;
begin
    if subject.like_vector is not null and model.name <> (r.descriptor).name then
        raise invalid_parameter_value using
            message = format('like_vector cannot stand for both "%s" and the classifier "%s"', (r.descriptor).name, model.name),
            hint = 'Give like_id or like_upload, or use the method vote.';
    end if;
    own := by_descriptor(r, model.name, 'euclidean');
    own.vector := query_vector(own, subject, required => true);
    p.concepts := members(model.parameters->'concepts');
    p.probabilities := own.vector::real[];
    p.thresholds := numbers(model.parameters->'thresholds');
    -- A cross-fitted one answers for a training image as if it had never seen that patient.
    if not model.parameters ? 'cross_fitted' then
        -- Different images can have equal probabilities, so the voters' descriptor looks for the same image.
        r := bare(by_descriptor(r, (r.descriptor).name, 'euclidean'));
        r.k := 30;
        p.trained_on := was_trained_on(bare(own), nearest(r));
    elsif r.own_id is not null then
        execute format('select exists (select from %s where id = $1)', store('trained', (own.descriptor).id)) into trained using r.own_id;
        p.trained_on := not trained and was_trained_on(bare(own), null);
    end if;
    return p;
end $$;

-- Each concept's score, and the rows that vote for it. The concept null stands for having none.
-- A row's weight falls with the fourth power of its distance. In a blend, a concept that the classifier lacks has the vote alone.
create or replace function cbidr_engine.concept_scores(voters cbidr_engine.shortlist, p cbidr_engine.prediction, blend float8)
returns table (concept text, score float8, ids bigint[], threshold float8)
language sql stable parallel safe as $$
    with shares as (
        select id, n, concepts::text[], weight / sum(weight) over () as share
        from unnest((voters).ids, (voters).image, (voters).groups) with ordinality as voter(id, distance, concepts, n),
             lateral (select greatest(((voters).image[1] + 1e-30) / (distance + 1e-30), 1e-30) ^ 4) as weighed(weight)
    ), parts as (
        select concept, id, n, share, null::float8 as probability, null::float8 as threshold
        from shares left join lateral (select distinct x collate "C" from unnest(concepts) x where x is not null) as own(concept) on true
        union all
        select concept, null, null, 0, least(greatest(probability, 0), 1), threshold
        from unnest((p).concepts, (p).probabilities, (p).thresholds) as predicted(concept, probability, threshold)
    )
    select concept, round(1e12 * coalesce(blend * max(probability) + (1 - blend) * sum(share), sum(share))) / 1e12,
           coalesce(array_agg(id order by n) filter (where id is not null), '{}'), case when blend = 1 then max(threshold) end
    from parts group by concept having blend < 1 or max(probability) is not null
$$;

create or replace function cbidr.concepts(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    k int default null, method text default null, threshold float8 default null, descriptor text default null,
    distance text default null, classifier text default null, blend float8 default null,
    among bigint[] default null, filter jsonb default null, same_patient boolean default false,
    relevant bigint[] default null, irrelevant bigint[] default null)
returns setof cbidr.tag
language plpgsql stable rows 5 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    subject subject := subject(like_id, like_upload, like_vector, relevant, irrelevant);
    t tagging := tagging_for(registration(collection), row(method, k, threshold, descriptor, distance, classifier, blend),
                             bare => like_vector is not null);
    -- One descriptor, since a fusion may compare by the very concepts that are asked for.
    r request := resolve(collection, subject, null, null, t.k, t.descriptor, t.distance, among, filter, null, same_patient,
                         single => true);
    voters shortlist := voters(r);
    p prediction;
    seen boolean := false;
begin
    if t.blend > 0 then
        p := classified(r, subject, t.classifier);
    end if;
    if t.blend < 1 and (r.descriptor).recipe is not null then
        seen := was_trained_on(r, voters);
    end if;
    -- Given the m best concepts, a query with any tag expects F1 = 2 hits / (m + its tags). Giving none is right for the rest.
    return query
    with scores as (select * from concept_scores(voters, p, t.blend)),
         prospects as (
            select s.*, none.score as untagged,
                   2 * (1 - none.score) * sum(s.score) over better
                   / (count(*) over better * (1 - none.score) + sum(s.score) over ()) as expected
            from scores s, (select coalesce(max(x.score), 0) as score from scores x where x.concept is null) as none
            where s.concept is not null and s.score > 0
            window better as (order by s.score desc)
         ), judged as (
            select s.*, first_value(case when s.expected > s.untagged then s.score end) over (order by s.expected desc, s.score desc) as cut
            from prospects s
         )
    select s.concept collate "default", s.score, s.ids, v.name, v.semantic_type, t.method, seen or p.trained_on is true
    from judged s
    left join lateral (select x.name, x.semantic_type from cbidr_engine.vocabulary x
                       where x.collection = (r.collection).id and x.concept = s.concept collate "default" offset 0) v on true
    where s.score >= coalesce(t.threshold, s.threshold, s.cut)
    order by s.score desc, s.concept;
end $$;
comment on function cbidr.concepts is 'The concepts to tag the query with, each with its score and the near cases that have it.';
