-- From an operator's arguments to one request. Every argument error is raised here.

-- Fills in the attributes that the query knows, and its patient. `given` overrides the row's values.
create or replace function cbidr_engine.read_query(r cbidr_engine.request, given jsonb, own_row boolean, by_patient boolean)
returns cbidr_engine.request
language plpgsql stable as $$
declare
    c collection := r.collection;
    attributes jsonb;
    coded jsonb[];
    exists boolean;
begin
    select fitted_for_caller(c, jsonb_agg(a || jsonb_build_object('value', given->(a->>'name')) order by n))
    into attributes
    from jsonb_array_elements(c.attributes) with ordinality as listed(a, n)
    where coalesce(given->(a->>'name') <> 'null', own_row);
    perform check_readable(c.source, attribute_names(attributes) || case when by_patient then c.patient end);

    execute format('select true, array[%s]::jsonb[], %s %s',
        (select string_agg(format('to_jsonb(%s)', coded_sql(a, case
                    when a->'value' = 'null' then format('s.%I', a->>'name')
                    else given_sql(a, a->'value', format('$1->%s->''value''', n - 1)) end,
                format('$1->%s', n - 1))), ', ' order by n)
         from jsonb_array_elements(attributes) with ordinality as listed(a, n)),
        case when by_patient and c.patient is not null then patient_sql(c) else 'null' end,
        case when r.own_id is not null then format('from only %s s where s.%I = $2', c.source, c.key) end)
    into exists, coded, r.own_patient using attributes, r.own_id;
    if exists is null then
        raise no_data_found using
            message = format('%s has no row with %s = %s', c.source, c.key, r.own_id),
            hint = 'like_id takes the key of a row that you may see.';
    end if;

    select coalesce(jsonb_agg(a || jsonb_build_object('value', value) order by n), '[]') into r.attributes
    from rows from (jsonb_array_elements(attributes), unnest(coded)) with ordinality as listed(a, value, n)
    where value is not null;
    return r;
end $$;

create or replace function cbidr_engine.patient_sql(c cbidr_engine.collection) returns text
language sql stable parallel safe
return case when c.patient is null then 'null::text' else cbidr_engine.text_sql(c.patient_family, format('s.%I', c.patient)) end;

create or replace function cbidr_engine.group_column_sql(source regclass, name text) returns text
language plpgsql stable as $$
begin
    perform check_readable(source, array[name]);
    return text_sql(column_facts(source, name)->>'family', format('s.%I', name));
end $$;

create or replace function cbidr_engine.group_sql(c cbidr_engine.collection, group_by text) returns text
language plpgsql stable as $$
declare
    name text := case group_by when 'patient' then c.patient when 'series' then c.series end;
begin
    if name is null then
        raise invalid_parameter_value using
            message = format('cannot group %s by "%s"', c.source, group_by),
            hint = 'group_by is patient or series, and needs that column to have been named in cbidr.attach.';
    end if;
    return group_column_sql(c.source, name);
end $$;

-- What every operator shares: the rows to select, and the clinical values. `clinical` is null for ranking by image alone.
create or replace function cbidr_engine.start_request(
    source regclass, subject cbidr_engine.subject, clinical jsonb, k int, among bigint[], filter jsonb, group_by text,
    same_patient boolean)
returns cbidr_engine.request
language plpgsql stable as $$
declare
    c collection := collection_of(source);
    queries int := num_nonnulls(subject.like_id, subject.like_upload, subject.like_vector);
    -- Without another query, the relevant rows are the query.
    unwanted bigint[] := subject.irrelevant || case when queries = 0 then subject.relevant end;
    r request;
begin
    perform check_keys(clinical, attribute_names(c.attributes), 'clinical attribute');
    if queries > 1 or not (has_image(subject) or subject.concepts is not null
                           or coalesce(clinical @? 'strict $.* ? (@.type() != "null")', false)) then
        raise invalid_parameter_value using
            message = case queries when 0 then 'there is nothing to search by' else 'more than one query is given' end,
            hint = 'Give one of like_id, like_upload and like_vector' || case when clinical is null then '.' else ', or clinical values.' end;
    elsif k < 1 then
        raise invalid_parameter_value using message = format('k is %s', k), hint = 'Ask for one row or more.';
    end if;
    perform check_marks(subject);
    r := selecting(c, among, filter);
    r.k := coalesce(k, 10);
    r.own_id := subject.like_id;
    if unwanted <> '{}' then
        r.operands := coalesce(r.operands, '[]') || jsonb_build_array(unwanted);
        r.filter := concat_ws(' and ', r.filter, format('s.%I <> all(members($2->-1)::bigint[])', c.key));
    end if;
    if group_by is not null then
        r.group_by := group_sql(c, group_by);
    end if;
    if subject.like_upload is not null then
        clinical := clinical_of_upload(c, subject.like_upload) || clinical;
    end if;
    return read_query(r, clinical, own_row => r.own_id is not null and clinical is not null,
                      by_patient => r.own_id is not null and same_patient is not true);
end $$;

create or replace function cbidr_engine.selecting(c cbidr_engine.collection, among bigint[], filter jsonb)
returns cbidr_engine.request
language plpgsql stable as $$
declare
    r request;
begin
    r.collection := c;
    if among is not null then
        r.among := array(select distinct id from (select unnest(among)) as listed(id) where id is not null order by id);
    end if;
    if filter is not null then
        select * into r.filter, r.operands from compile_filter(c.source, filter);
    end if;
    return r;
end $$;

-- The tuned weights go with the tuned descriptor. A bare vector is meant for the untuned one, and so is a
-- caller who may not read what was trained on the labels.
create or replace function cbidr_engine.settings_for(c cbidr_engine.collection, subject cbidr_engine.subject, descriptor text)
returns jsonb
language plpgsql stable as $$
begin
    if c.settings = c.untuned or (descriptor = c.settings->>'descriptor' and not c.settings ? 'criteria') then
        return c.settings;
    elsif descriptor is not null or (subject.like_vector is not null
            and (c.settings->'descriptor' <> c.untuned->'descriptor' or c.settings ? 'criteria')) then
        return c.untuned;
    end if;
    return case when exists (
        select from descriptors d
        where d.collection = c.id and d.state = 'active' and not may_read(c.id, descriptor_roles(d), false)
          and (d.name = c.settings->>'descriptor' or c.settings->'criteria' @> jsonb_build_array(jsonb_build_object('descriptor', d.name))))
        then c.untuned else c.settings end;
end $$;

-- Chooses the distance, checks the caller's rights, and notes which of the descriptor's vectors are void.
create or replace function cbidr_engine.by_descriptor(r cbidr_engine.request, name text, distance text)
returns cbidr_engine.request
language plpgsql stable as $$
declare
    c collection := r.collection;
    d descriptors := descriptor_of(c, name);
begin
    if not may_read(c.id, descriptor_roles(d), false) then
        raise insufficient_privilege using
            message = format('permission denied for descriptor "%s" of %s', d.name, c.source),
            hint = 'It needs SELECT on the key and on the columns that it is computed from; a trained one, on the label too.';
    end if;
    if d.revision is not null then
        perform await_nodes(d);
    end if;
    r.descriptor := d;
    -- A configured distance belongs to the configured descriptor.
    r.distance := coalesce(distance, case when d.name = c.untuned->>'descriptor' then nullif(c.settings->>'distance', 'euclidean') end,
                           d.distances[1]);
    if r.distance <> 'euclidean' then
        perform check_distance(d, r.distance);
    end if;
    execute format('select coalesce(array_agg(id) filter (where change not in (''all'', ''label'')), ''{}''), '
                   'coalesce(array_agg(id) filter (where change = any($1)), ''{}''), count(*) > count(id) from %s',
                   store('log', c.id))
    into r.changed, r.stale, r.all_stale using voiding_changes(d);
    return r;
end $$;

-- With `single`, a configured fusion gives way to the configured descriptor.
create or replace function cbidr_engine.resolve(
    source regclass, subject cbidr_engine.subject, clinical jsonb, weights float8[], k int, descriptor text, distance text,
    among bigint[], filter jsonb, group_by text, same_patient boolean, single boolean default false)
returns cbidr_engine.request
language plpgsql stable as $$
declare
    r request := start_request(source, subject, clinical, k, among, filter, group_by, same_patient);
    c collection := r.collection;
    criteria jsonb;
begin
    c.settings := settings_for(c, subject, descriptor);
    r.collection := c;
    r.weights := scaled_weights(coalesce(weights, numbers(c.settings->'weights')), 2);
    if descriptor = 'auto' and distance is not null then
        raise invalid_parameter_value using
            message = format('distance "%s" is given, but "auto" chooses the distance', distance), hint = 'Leave one of them out.';
    elsif descriptor = 'auto' or (c.settings ? 'auto' and num_nonnulls(descriptor, distance) = 0) then
        r := case when has_image(subject) then by_meta_learner(r, subject, asked => descriptor is not null) else r end;
        if r.vector is not null then
            return r;
        end if;
        descriptor := null;
    elsif c.settings ? 'criteria' and has_image(subject) and not single
            and num_nonnulls(descriptor, distance, subject.like_vector) = 0 then
        criteria := jsonb_path_query_array(criteria_in_force(c), '$[*] ? (@.descriptor != "clinical" && !(@.weight == 0))');
        if jsonb_array_length(criteria) > 1 or criteria->0->>'descriptor' = 'concepts' then
            return by_criteria(r, subject, criteria, c.settings->>'method');
        end if;
        descriptor := criteria->0->>'descriptor';
        distance := criteria->0->>'distance';
    end if;

    descriptor := coalesce(descriptor, c.settings->>'descriptor');
    -- A collection without descriptors can still be searched by a row's clinical values.
    if descriptor is not null or clinical is null or (has_image(subject) and r.own_id is null) then
        r := by_descriptor(r, descriptor, distance);
        r.vector := query_vector(r, subject, required => true);
    end if;
    if r.vector is null then
        r.weights := '{0,1}';
    end if;
    return r;
end $$;
