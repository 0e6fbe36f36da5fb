-- A collection's descriptors and settings.

-- A descriptor that others are computed from must stay as it is.
create or replace function cbidr_engine.check_unused(c cbidr_engine.collection, name text) returns void
language plpgsql stable as $$
declare
    dependent text := (
        select min(x.name) from descriptors d join descriptors x on d.id = any(x.inputs) and x.state <> 'retired'
        where d.collection = c.id and d.name = check_unused.name);
begin
    if dependent is not null then
        raise dependent_objects_still_exist using
            message = format('descriptor "%s" is an input of descriptor "%s"', name, dependent),
            hint = format('Drop that first: SELECT cbidr.drop_descriptor(%L, %L);', c.source, dependent);
    end if;
end $$;

-- The first version of a name is in use at once; a later one replaces any other that is still being computed.
create or replace function cbidr_engine.add_version(c cbidr_engine.collection, d cbidr_engine.descriptors) returns int
language plpgsql as $$
declare
    current descriptors;
begin
    perform lock_upkeep(c.id), lock_collection(c.id), check_unused(c, d.name);
    select * into current from descriptors x where x.collection = c.id and x.name = d.name and x.state = 'active';
    insert into descriptors (collection, name, version, place, extractor, recipe, inputs, reads, dimensions, distances, state)
    select c.id, d.name, 1 + coalesce(max(x.version) filter (where x.name = d.name), 0),
           coalesce(current.place, 1 + max(x.place), 1), d.extractor, d.recipe, coalesce(d.inputs, '{}'), d.reads,
           d.dimensions, d.distances, case when current.id is null then 'active' else 'building' end
    from descriptors x where x.collection = c.id
    returning id into d.id;
    delete from descriptors x where x.collection = c.id and x.name = d.name and x.state = 'building' and x.id < d.id;
    return d.id;
end $$;

create or replace function cbidr_engine.add_untrained(c cbidr_engine.collection, name text, renew boolean) returns void
language plpgsql as $$
declare
    d descriptors;
begin
    select * into d from descriptors x where x.collection = c.id and x.name = add_untrained.name and x.state = 'active';
    if found and renew is not true then
        return;
    elsif d.recipe is not null then
        raise invalid_parameter_value using
            message = format('descriptor "%s" is trained', name), hint = 'Train it again for a new version.';
    elsif name = c.embedding or d.reads = 'embedding' then
        d.reads := 'embedding';
        d.dimensions := column_facts(c.source, c.embedding)->>'length';
        d.distances := array(select x.name from distances x order by x.name <> 'euclidean', x.name);
    else
        select x.name, 'image', x.dimensions, x.distances into d.extractor, d.reads, d.dimensions, d.distances
        from extractors x where x.name = add_untrained.name;
        if not found then
            raise undefined_object using
                message = format('unknown descriptor "%s"', name),
                hint = (select format('The descriptors are %s.', string_agg(x.name, ', ' order by x.name)) from extractors x);
        elsif c.image is null then
            raise invalid_parameter_value using
                message = format('descriptor "%s" needs images, and %s has no image column', name, c.source),
                hint = format('Name it: SELECT cbidr.attach(%L, image => ''column'');', c.source);
        end if;
    end if;
    d.name := name;
    perform add_version(c, d);
end $$;

create or replace function cbidr.add_descriptor(collection regclass, name text, renew boolean default false)
returns void
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
begin
    perform check_owner(collection), lock_upkeep(c.id);
    perform add_untrained(c, name, renew);
    -- Once asked for, it is the user's, and undoing a tune leaves it.
    update collections set tuned = jsonb_set(tuned, '{added}', (tuned->'added') - name) where id = c.id and tuned->'added' ? name;
end $$;
comment on function cbidr.add_descriptor is
    'Adds a descriptor and queues the existing rows. With renew, a new version is computed beside the old one.';

create or replace function cbidr_engine.remove_descriptor(c cbidr_engine.collection, name text) returns void
language plpgsql as $$
begin
    perform lock_upkeep(c.id), lock_collection(c.id);
    delete from descriptors d where d.collection = c.id and d.name = remove_descriptor.name;
    update collections
    set configured = case when configured->>'descriptor' = name then configured - 'descriptor' - 'distance' else configured end,
        tuned = case when tuned->>'descriptor' = name then tuned - 'descriptor' - 'weights' else tuned end
    where id = c.id;
end $$;

create or replace function cbidr.drop_descriptor(collection regclass, name text) returns void
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
begin
    perform check_owner(collection);
    perform check_unused(c, (descriptor_of(c, name)).name);
    perform remove_descriptor(c, name);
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
