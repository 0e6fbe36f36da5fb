-- A collection's descriptors and settings.

create or replace function cbidr.add_descriptor(collection regclass, name text, renew boolean default false)
returns void
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
    e extractors;
    current descriptors;
begin
    perform check_owner(collection), lock_upkeep(c.id), lock_collection(c.id);
    select * into current from descriptors d where d.collection = c.id and d.name = add_descriptor.name and d.state = 'active';
    if found and not renew then
        return;
    end if;

    if name = c.embedding or (found and current.extractor is null) then
        e.dimensions := column_facts(collection, c.embedding)->>'length';
        e.distances := array(select d.name from distances d order by d.name);
    else
        select * into e from extractors x where x.name = add_descriptor.name;
        if not found then
            raise undefined_object using
                message = format('unknown descriptor "%s"', name),
                hint = (select format('The descriptors are %s.', string_agg(x.name, ', ' order by x.name)) from extractors x);
        elsif c.image is null then
            raise invalid_parameter_value using
                message = format('descriptor "%s" needs images, and %s has no image column', name, collection),
                hint = format('Name it: SELECT cbidr.attach(%L, image => ''column'');', collection);
        end if;
    end if;

    with versions as (select * from descriptors d where d.collection = c.id)
    insert into descriptors (collection, name, version, place, extractor, dimensions, distances, state)
    select c.id, add_descriptor.name,
           1 + coalesce((select max(v.version) from versions v where v.name = add_descriptor.name), 0),
           coalesce(current.place, 1 + (select max(v.place) from versions v), 1),
           e.name, e.dimensions, e.distances, case when current.id is null then 'active' else 'building' end;
    delete from descriptors d
    where d.collection = c.id and d.name = add_descriptor.name and d.state = 'building'
      and d.id < (select max(x.id) from descriptors x where x.collection = c.id);
end $$;
comment on function cbidr.add_descriptor is
    'Adds a descriptor and queues the existing rows. With renew, a new version is computed beside the old one.';

create or replace function cbidr_engine.remove_descriptor(c cbidr_engine.collection, name text) returns void
language plpgsql as $$
begin
    perform lock_upkeep(c.id), lock_collection(c.id);
    delete from descriptors d where d.collection = c.id and d.name = remove_descriptor.name;
    update collections set configured = configured - 'descriptor' - 'distance'
    where id = c.id and c.settings->>'descriptor' = name;
end $$;

create or replace function cbidr.drop_descriptor(collection regclass, name text) returns void
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
begin
    perform check_owner(collection);
    perform remove_descriptor(c, (descriptor_of(c, name)).name);
end $$;
comment on function cbidr.drop_descriptor is 'Removes a descriptor with its vectors and its index.';

create or replace function cbidr_engine.check_distance(d cbidr_engine.descriptors, distance text) returns void
language plpgsql stable parallel safe as $$
begin
    if distance <> all(d.distances) then
        perform distance_function(distance);
        raise invalid_parameter_value using
            message = format('distance "%s" does not suit descriptor "%s"', distance, d.name),
            hint = format('It allows %s.', array_to_string(d.distances, ', '));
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
    if jsonb_typeof(c.settings->'weights') <> 'array' or c.settings @? '$.weights[*] ? (@.type() != "number")' then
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
