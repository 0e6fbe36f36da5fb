-- A collection's settings.

-- `companion` is the setting that goes with the descriptor. Criteria that name it are dropped when they are read.
-- A way of tagging that needs it goes whole.
create or replace function cbidr_engine.without_descriptor(settings jsonb, name text, companion text) returns jsonb
language sql immutable parallel safe
return case when settings->>'descriptor' = name then settings - 'descriptor' - companion else settings end
    - case when name in (settings->'tagging'->>'descriptor', settings->'tagging'->>'classifier') then '{tagging}'::text[] else '{}' end;

create or replace function cbidr_engine.holds_negatives(d cbidr_engine.descriptors) returns boolean
language plpgsql stable as $$
begin
    return coalesce((select signed from extractors where name = d.extractor), may_count(d) and any_negatives(d.id, void_rows(d)));
end $$;

create or replace function cbidr_engine.suits(d cbidr_engine.descriptors, known cbidr_engine.distances) returns boolean
language sql stable
return case known.suits when 'any' then true when 'listed' then known.name = any(d.distances)
            else not cbidr_engine.holds_negatives(d) end;

create or replace function cbidr_engine.check_distance(d cbidr_engine.descriptors, distance text) returns void
language plpgsql stable as $$
begin
    if not suits(d, distance_named(distance)) then
        perform check_signs(distance, true, format('descriptor "%s", which has negative values', d.name));
        raise invalid_parameter_value using
            message = format('distance "%s" does not suit descriptor "%s"', distance, d.name),
            hint = format('Use %s.', array_to_string(d.distances, ', '));
    end if;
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
    perform check_keys(settings, '{descriptor,distance,weights,attribute_weights,criteria,method,association,distances,relearn_after,tagging}',
                       'setting');
    perform check_options(jsonb_strip_nulls(settings) - 'weights' - 'attribute_weights' - 'criteria' - 'tagging', '{
        "descriptor": "string", "distance": "string", "method": "string", "association": ["clear", "best"],
        "distances": "array", "relearn_after": {"from": 1, "to": 1000000}}');
    perform distance_named(name) from unnest(members(nullif(settings->'distances', 'null'))) name;
    if settings->'tagging' <> 'null' then
        perform concepts_sql(c), check_tagging(jsonb_strip_nulls(settings->'tagging'));
        perform classifier_of(c, name, null) from jsonb_extract_path_text(settings, 'tagging', 'classifier') name where name is not null;
    end if;
    if settings->>'descriptor' = 'auto' then
        perform label_sql(c);
        settings := settings || '{"descriptor": null, "auto": true}';
    end if;
    perform check_keys(nullif(attribute_weights, 'null'), attribute_names(c.attributes), 'clinical attribute');
    update collections stored
    set configured = jsonb_strip_nulls(overridden(configured, coalesce(settings - 'attribute_weights', '{}'))),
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
    perform check_method(c.settings->>'method'), criteria_of(c, nullif(settings->'criteria', 'null'));
    return c.settings;
end $$;
comment on function cbidr.configure is
    'Sets how the collection is searched and how it learns; null restores a default. Returns the settings in force.';

create or replace function cbidr.apply_preset(collection regclass, name text) returns void
language plpgsql set search_path from current as $$
declare
    chosen presets;
begin
    perform check_owner(collection);
    select * into chosen from presets p where p.name = apply_preset.name;
    if not found then
        raise undefined_object using
            message = format('unknown preset "%s"', name),
            hint = (select format('The presets are %s.', string_agg(p.name, ', ' order by p.name)) from presets p);
    end if;
    perform cbidr.add_descriptor(collection, descriptor) from unnest(chosen.descriptors) descriptor;
    update collections set preset = chosen.settings where source = collection;
end $$;
comment on function cbidr.apply_preset is 'Adds a preset''s descriptors, and makes its settings the collection''s defaults.';

create or replace function cbidr.set_vocabulary(collection regclass, vocabulary jsonb) returns void
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
begin
    perform check_owner(collection);
    if jsonb_typeof(vocabulary) <> 'array' or vocabulary @? 'lax $[*] ? (!exists(@.concept ? (@.type() == "string")))' then
        raise invalid_parameter_value using
            message = format('%s is not a list of concepts', left(vocabulary::text, 200)),
            hint = 'Write it as [{"concept": "C0040405", "name": "...", "semantic_type": "..."}, ...].';
    end if;
    perform check_keys(entry, '{concept,name,semantic_type}', 'field') from jsonb_array_elements(vocabulary) entry;
    delete from cbidr_engine.vocabulary v where v.collection = c.id;
    insert into cbidr_engine.vocabulary
    select c.id, entry.* from jsonb_to_recordset(vocabulary) as entry(concept text, name text, semantic_type text)
    on conflict do nothing;
end $$;
comment on function cbidr.set_vocabulary is 'Gives the concepts their names and semantic types, in place of any earlier ones.';
