-- Adding and dropping a collection's descriptors.

create or replace function cbidr_engine.dependent_of(descriptor int) returns text
language sql stable
return (select min(x.name) from cbidr_engine.descriptors x where descriptor = any(x.inputs) and x.state <> 'retired');

-- What a version is called once a refit has replaced it, while trained descriptors still need it.
create or replace function cbidr_engine.kept_name(d cbidr_engine.descriptors) returns text
language sql immutable
return d.extractor || '@' || d.version::text;

-- Those in use that no training made, less the kept versions.
create or replace function cbidr_engine.untrained_descriptors(collection int) returns setof cbidr_engine.descriptors
language sql stable parallel safe as $$
    select * from cbidr_engine.descriptors d
    where d.collection = $1 and d.state = 'active' and d.recipe is null and d.name is distinct from cbidr_engine.kept_name(d)
    order by d.place
$$;

-- A descriptor that others are computed from must stay as it is.
create or replace function cbidr_engine.check_unused(c cbidr_engine.collection, name text) returns void
language plpgsql stable as $$
declare
    dependent text := (select min(dependent_of(d.id)) from descriptors d where d.collection = c.id and d.name = check_unused.name);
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
    perform lock_upkeep(c.id), lock_collection(c.id);
    if not exists (select from extractors e where e.name = d.extractor and e.sample is not null) then
        perform check_unused(c, d.name);  -- a fitted one's old version is kept instead
    end if;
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
    problem text;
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
        d.distances := '{euclidean}';
    else
        select x.name, 'image', x.dimensions, x.distances, x.options->>'problem'
        into d.extractor, d.reads, d.dimensions, d.distances, problem
        from extractors x where x.name = add_untrained.name;
        if not found then
            raise undefined_object using
                message = format('unknown descriptor "%s"', name),
                hint = (select format('The descriptors are %s. A plug-in is known once a worker that has it has run.',
                                      string_agg(x.name, ', ' order by x.name)) from extractors x where not x.options ? 'problem');
        elsif problem is not null then
            raise object_not_in_prerequisite_state using
                message = problem, hint = 'Mend its package; a running worker tries it again every minute.';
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
    set preset = without_descriptor(preset, name, 'distance'), configured = without_descriptor(configured, name, 'distance'),
        tuned = without_descriptor(tuned, name, 'weights')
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
