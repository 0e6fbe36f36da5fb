-- From an operator's arguments to one request. Every argument error is raised here.

-- Past this length, float32 distances overflow.
create or replace function cbidr_engine.is_measurable(v vector) returns boolean
language sql immutable parallel safe
return vector_norm(v) <= 1e18;

create or replace function cbidr_engine.vector_of_row(r cbidr_engine.request, id bigint) returns vector
language plpgsql stable as $$
declare
    c collection := r.collection;
    d descriptors := r.descriptor;
    v vector;
    cause text;
    skipped boolean;
begin
    if not (r.all_stale or id = any(r.stale)) then
        execute format('select v from %s where id = $1', store('vectors', d.id)) into v using id;
        if v is not null then
            return v;
        end if;
        execute format('select true, cause from %s where id = $1 and descriptor = $2', store('skips', c.id))
        into skipped, cause using id, d.id;
    end if;
    raise object_not_in_prerequisite_state using
        message = format('row %s of %s %s', id, c.source, case
            when skipped is null then format('is still waiting for its %s descriptor', d.name)
            when cause is null then 'has nothing to describe'
            else 'could not be described: ' || cause end),
        hint = case when skipped is null
            then format('Commit, and CALL cbidr.wait(%L); cbidr.status shows whether a worker is running.', c.source)
            else 'Mend the row, or search by another.' end;
end $$;

create or replace function cbidr_engine.read_upload(r cbidr_engine.request, id bigint, out v vector, out clinical jsonb)
language plpgsql stable as $$
declare
    job jobs;
begin
    select u.clinical, x.v into clinical, v
    from uploads u left join upload_vectors x on x.upload = u.id and x.descriptor = (r.descriptor).id
    where u.id = read_upload.id and u.collection = (r.collection).id and u.owner = current_user and u.expires > now();
    if not found then
        raise no_data_found using
            message = format('you have no upload %s for %s', id, (r.collection).source),
            hint = 'An upload belongs to one role and one collection, and expires after a day. Upload the image again.';
    elsif v is null then
        select * into job from jobs j where j.id = read_upload.id;
        raise object_not_in_prerequisite_state using
            message = format('upload %s %s', id, case job.state
                when 'failed' then 'could not be described: ' || job.message
                when 'done' then format('is older than this version of descriptor "%s"', (r.descriptor).name)
                else 'is still waiting for the worker' end),
            hint = case when job.finished is null then format('CALL cbidr.wait(%L, %s);', (r.collection).source, id)
                        else 'Upload the image again.' end;
    end if;
end $$;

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

-- `clinical` is null for an operator that ranks by image alone.
create or replace function cbidr_engine.resolve(
    source regclass, like_id bigint, like_upload bigint, like_vector vector, clinical jsonb, weights float8[], k int,
    descriptor text, distance text, among bigint[], filter jsonb, group_by text, same_patient boolean)
returns cbidr_engine.request
language plpgsql stable as $$
declare
    c collection := collection_of(source);
    queries int := num_nonnulls(like_id, like_upload, like_vector);
    d descriptors;
    upload record;
    r request;
begin
    perform check_keys(clinical, attribute_names(c.attributes), 'clinical attribute');
    if queries > 1 or (queries = 0 and not coalesce(clinical @? 'strict $.* ? (@.type() != "null")', false)) then
        raise invalid_parameter_value using
            message = case queries when 0 then 'there is nothing to search by' else 'more than one query is given' end,
            hint = 'Give one of like_id, like_upload and like_vector' || case when clinical is null then '.' else ', or clinical values.' end;
    elsif k < 1 then
        raise invalid_parameter_value using message = format('k is %s', k), hint = 'Ask for one row or more.';
    end if;
    r.collection := c;
    r.k := coalesce(k, 10);
    r.own_id := like_id;
    r.among := among;
    -- The tuned weights go with the tuned descriptor. A bare vector is meant for the untuned one, and so is a
    -- caller who may not read what was trained on the labels.
    if c.settings <> c.untuned and c.settings->>'descriptor' <> coalesce(descriptor, case
            when like_vector is not null or not may_read(c.id, descriptor_roles(descriptor_of(c, c.settings->>'descriptor')), false)
            then c.untuned->>'descriptor' end) then
        c.settings := c.untuned;
    end if;
    r.weights := scaled_weights(coalesce(weights, numbers(c.settings->'weights')), 2);
    if filter is not null then
        select * into r.filter, r.operands from compile_filter(source, filter);
    end if;
    if group_by is not null then
        r.group_by := group_sql(c, group_by);
    end if;

    descriptor := coalesce(descriptor, c.settings->>'descriptor');
    if descriptor is not null or like_upload is not null or like_vector is not null or clinical is null then
        d := descriptor_of(c, descriptor);
        r.descriptor := d;
        -- A configured distance belongs to the configured descriptor.
        r.distance := coalesce(distance, case when c.settings->>'distance' = any(d.distances) then c.settings->>'distance' end,
                               d.distances[1]);
        perform check_distance(d, r.distance);
        if not may_read(c.id, descriptor_roles(d), false) then
            raise insufficient_privilege using
                message = format('permission denied for descriptor "%s" of %s', d.name, source),
                hint = 'It needs SELECT on the key and on the columns that it is computed from; a trained one, on the label too.';
        end if;
        execute format('select coalesce(array_agg(id) filter (where change not in (''all'', ''label'')), ''{}''), '
                       'coalesce(array_agg(id) filter (where change = any($1)), ''{}''), count(*) > count(id) from %s',
                       store('log', c.id))
        into r.changed, r.stale, r.all_stale using voiding_changes(d);
    end if;

    if like_upload is not null then
        upload := read_upload(r, like_upload);
        like_vector := upload.v;
        clinical := upload.clinical || clinical;
    end if;
    r := read_query(r, clinical, own_row => like_id is not null and clinical is not null,
                    by_patient => like_id is not null and same_patient is not true);
    r.vector := case when like_id is not null and d.id is not null then vector_of_row(r, like_id) else like_vector end;

    if r.vector is null then
        r.weights := '{0,1}';
    elsif vector_dims(r.vector) <> d.dimensions or not is_measurable(r.vector) then
        raise data_exception using
            message = format('like_vector has %s dimensions and length %s', vector_dims(r.vector), vector_norm(r.vector)::real),
            hint = format('Descriptor "%s" has %s dimensions, and lengths up to 1e18.', d.name, d.dimensions);
    end if;
    return r;
end $$;
