-- A collection's settings.

-- `companion` is the setting that goes with the descriptor.
create or replace function cbidr_engine.without_descriptor(settings jsonb, name text, companion text) returns jsonb
language sql immutable parallel safe
return case when settings->>'descriptor' = name then settings - 'descriptor' - companion else settings end;

create or replace function cbidr_engine.check_distance(d cbidr_engine.descriptors, distance text) returns void
language plpgsql stable parallel safe as $$
begin
    perform distance_function(distance);
end $$;

-- `what` names the object in the message.
create or replace function cbidr_engine.check_keys(object jsonb, allowed text[], what text) returns void
language plpgsql immutable parallel safe as $$
declare
    unknown text;
begin
    if jsonb_typeof(object) <> 'object' then
        raise invalid_parameter_value using
            message = format('expected a JSON object with %s names as keys, not %s', what, left(object::text, 200)),
            hint = format('Write it as {%s: ...}.', to_json(coalesce(allowed[1], 'name')));
    end if;
    select key into unknown from jsonb_object_keys(object) key where key <> all(allowed) limit 1;
    if found then
        raise invalid_parameter_value using
            message = format('unknown %s "%s"', what, unknown),
            hint = coalesce('Choose from ' || nullif(array_to_string(allowed, ', '), '') || '.', 'There are none.');
    end if;
end $$;

create or replace function cbidr.configure(collection regclass, settings jsonb) returns jsonb
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
    attribute_weights jsonb := settings->'attribute_weights';
begin
    perform check_owner(collection);
    perform check_keys(settings, '{descriptor,distance,weights,attribute_weights}', 'setting');
    perform check_keys(nullif(attribute_weights, 'null'), attribute_names(c.attributes), 'clinical attribute');
    update collections stored
    set configured = jsonb_strip_nulls(configured || coalesce(settings - 'attribute_weights', '{}')),
        attributes = (
            select coalesce(jsonb_agg(case
                when attribute_weights = 'null' then a - 'weight'
                when attribute_weights ? name then a - 'weight' || attribute_weight(name, attribute_weights->name)
                else a end order by n), '[]')
            from rows from (jsonb_array_elements(stored.attributes), unnest(attribute_names(c.attributes)))
                with ordinality as listed(a, name, n))
    where id = c.id;

    c := collection_of(collection);
    if jsonb_typeof(c.settings->'weights') <> 'array' or c.settings @? 'strict $.weights[*] ? (@.type() != "number")' then
        raise invalid_parameter_value using
            message = format('weights %s are not a list of numbers', c.settings->'weights'),
            hint = 'Write "weights": [0.7, 0.3], for image and clinical data.';
    end if;
    perform scaled_weights(numbers(c.settings->'weights'), 2);
    if c.settings->>'descriptor' is not null then
        perform check_distance(descriptor_of(c, c.settings->>'descriptor'), c.settings->>'distance');
    end if;
    return c.settings;
end $$;
comment on function cbidr.configure is
    'Sets descriptor, distance, weights and attribute_weights; null restores a default. Returns the settings in force.';
