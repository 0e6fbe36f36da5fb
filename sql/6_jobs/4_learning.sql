-- What train, tune and calibrate read and write.

-- Training and tuning change the collection, so they are its owner's. Evaluating tells of every row.
create or replace function cbidr_engine.may_submit(collection int, kind text, options jsonb) returns boolean
language sql stable set search_path from current as $$
    select coalesce((
        select case when $2 = 'retry' then true when $2 = 'evaluate' then may_read_all($1)
                    when $2 in ('train', 'tune') then owns(c.source) and may_read_all($1) end
               and (not $3 ? 'patches' or may_read_all(($3->>'patches')::int))
        from collections c where c.id = $1), false)
$$;

-- Checks what can be checked at once, and reads with the caller's rights what the worker may not.
create or replace function cbidr_engine.learning_options(c cbidr_engine.collection, job text, options jsonb) returns jsonb
language plpgsql stable as $$
declare
    method text := options->>'method';
    called text := coalesce(options->>'as', method);
    patches collection;
    sides jsonb;
    stranger numeric;
begin
    if options->'undo' is distinct from 'true' and (method = 'multilabel' or (job <> 'train' and c.label is null and c.concepts is not null)) then
        perform concepts_sql(c), descriptor_of(c, c.settings->>'descriptor');
    elsif (options ? 'relevance' or options->'undo' = 'true'
            or not (select labelled from train_methods where name = method)) is not true then
        perform label_sql(c), descriptor_of(c, c.settings->>'descriptor');
    end if;
    perform descriptor_of(c, x) from unnest(members(options->'descriptors') || members(options->'inputs')) x
    where (x = 'fusion' and job = 'evaluate') is not true;
    if options ? 'patches' then
        patches := collection_of((options->>'patches')::regclass);
        perform label_sql(patches);
        options := options || jsonb_build_object('patches', patches.id);
    end if;
    if options->'auto' = 'true' then
        perform label_sql(c);
    end if;
    if not may_submit(c.id, job, options) then
        raise insufficient_privilege using
            message = format('permission denied to %s %s', job, c.source),
            hint = 'It needs all rows and attached columns; train and tune are also for the table''s owner alone.';
    end if;

    if (job = 'tune' or options->'tune' = 'true') and options->'undo' is distinct from 'true'
            and not c.untuned ? 'criteria' and c.settings->>'distance' <> 'euclidean' then
        raise feature_not_supported using
            message = format('tune compares by Euclidean distance, and %s is configured for "%s"', c.source, c.settings->>'distance'),
            hint = format('Run: SELECT cbidr.configure(%L, ''{"distance": null}'');', c.source);
    elsif job = 'train' and (called in ('', 'id', 'auto', 'clinical', 'concepts', 'fusion', 'tagger', 'tune', 'tuned')
            or octet_length(called) > 63 or exists (select from extractors e where e.name = called)
            or exists (select from descriptors d where d.collection = c.id and d.name = called and d.recipe is null)) then
        raise invalid_parameter_value using
            message = format('a trained descriptor cannot be called "%s"', called), hint = 'Give another name as option "as".';
    elsif num_nonnulls(options->'split_column', options->'folds', options->'test_fraction') > 1
            or options ?& '{split,split_column}' or (options ? 'repeats' and not options ? 'test_fraction') then
        raise invalid_parameter_value using
            message = format('the options %s do not go together', options - 'relevance'),
            hint = 'Give split_column alone, or folds, or test_fraction with repeats.';
    elsif options @? 'strict $.relevance[*] ? (@.type() != "array" || @.size() != 2 || exists(@[*] ? (@.type() != "number")))' then
        raise invalid_parameter_value using
            message = format('relevance %s is not a list of pairs of ids', left(options->>'relevance', 200)),
            hint = 'Give [[query id, relevant id], ...].';
    end if;

    if options ? 'relevance' then
        execute format('select min(x::numeric) from jsonb_path_query($1, ''$[*][*]'') x where not exists (select from only %s s where s.%I = x::numeric::bigint)',
                       c.source, c.key) into stranger using options->'relevance';
        if stranger is not null then
            raise no_data_found using
                message = format('%s has no row with %s = %s', c.source, c.key, stranger), hint = 'Relevance takes the keys of rows.';
        end if;
    end if;
    if options ? 'split_column' then
        execute format('select jsonb_object_agg(%1$I, %2$I::text) from only %3$s where %1$I is not null and %2$I is not null',
                       c.key, column_facts(c.source, options->>'split_column')->>'name', c.source) into sides;
        options := options || jsonb_build_object('sides', coalesce(sides, '{}'));
    end if;
    return options;
end $$;

-- A seeded sample of whole patients. `coded` is what distances compare; `given` is what a query would pass.
-- With `labelled` only rows that have a label, and with `tagged` only those whose concepts are known.
create or replace function cbidr_engine.cases_of(
    collection int, at_most int, seed int, labelled boolean, tagged boolean, among bigint[])
returns table (id bigint, label text, patient text, coded jsonb, given jsonb, concepts text[])
language plpgsql stable set search_path from current as $$
declare
    c cbidr_engine.collection := collection_for_worker(collection);
    attributes jsonb := fitted(c, c.attributes);
    label_value text := case when c.label is null then 'null::text' else label_sql(c) end;
    concepts_value text := case when c.concepts is null then 'null::text[]' else concepts_sql(c) end;
begin
    return query execute format($sql$
        select * from (
            select s.%1$I::bigint, %2$s, %3$s, to_jsonb(array[%4$s]::jsonb[]), to_jsonb(array[%5$s]::jsonb[]), %7$s from only %6$s s
            where s.%1$I is not null and (%2$s is not null or not $4) and (not $5 or %7$s is not null)
              and ($6 is null or s.%1$I = any($6))
            order by hashtextextended(coalesce(%3$s, s.%1$I::text), $3), hashint8extended(s.%1$I, $3) limit $2
        ) as sample order by 1
        $sql$, c.key, label_value, patient_sql(c),
        (select string_agg(format('to_jsonb(%s)', x), ', ') from unnest(coded_columns(attributes)) x),
        (select string_agg(format('to_jsonb(%s)', case a->>'family'
                    when 'caseless' then text_sql('caseless', format('s.%I', a->>'name'))
                    when 'set' then members_sql(a, format('s.%I', a->>'name'))
                    else format('s.%I::%s', a->>'name', scratch_type(a)) end), ', ')
         from jsonb_array_elements(attributes) a), c.source, concepts_value)
    using attributes, at_most, seed, labelled, tagged, among;
end $$;

create or replace function cbidr_engine.add_for_tuning(collection int, name text) returns void
language sql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
    select lock_upkeep($1);
    update collections set tuned = jsonb_set(tuned, '{added}', coalesce(tuned->'added', '[]') || to_jsonb($2))
    where id = $1 and not exists (select from descriptors d where d.collection = $1 and d.name = $2);
    select add_untrained(collection_by_id($1), $2, false);
$$;

-- Gives the new version's id. `parameters` holds the extractor's "module" and "dimensions".
create or replace function cbidr_engine.add_trained(
    collection int, name text, recipe jsonb, inputs text[], parameters jsonb, tensors bytea, trained_on bigint[])
returns int
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    c cbidr_engine.collection := collection_by_id(collection);
    d descriptors;
begin
    select add_trained.name, add_trained.recipe, array_agg(x.id order by n), coalesce(min(x.reads), 'image'),
           parameters->>'dimensions', '{euclidean}'
    into d.name, d.recipe, d.inputs, d.reads, d.dimensions, d.distances
    from unnest(inputs) with ordinality as listed(input, n), descriptor_of(c, input) x;
    d.id := add_version(c, d);
    insert into models (collection, descriptor, kind, version, parameters, tensors, in_use)
    values (c.id, d.id, 'extractor', 1, parameters, tensors, true);
    execute format('insert into %s select unnest($1)', store('trained', d.id)) using trained_on;
    return d.id;
end $$;

-- `choice` is {"descriptor", "weights", "attribute_weights": a list, "tagging"}, or null to undo.
-- What tune added goes, unless something still uses it.
create or replace function cbidr_engine.apply_tuning(collection int, choice jsonb) returns void
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    c cbidr_engine.collection := collection_by_id(collection);
    stored collections;
    d descriptors;
begin
    perform lock_upkeep(c.id);
    select * into stored from collections where id = c.id;
    for d in select * from descriptors x
             where x.collection = c.id and x.state = 'active'
               and (stored.tuned->'added' ? x.name or (x.name in ('tuned', 'tagger') and x.recipe is not null))
             order by x.recipe is null
    loop
        if (d.name in (choice->>'descriptor', choice->'tagging'->>'descriptor', choice->'tagging'->>'classifier',
                       stored.configured->>'descriptor', stored.configured->'tagging'->>'classifier')) is not true
                and not coalesce(choice->'criteria', '[]') || coalesce(stored.configured->'criteria', '[]')
                        @> jsonb_build_array(jsonb_build_object('descriptor', d.name))
                and not exists (select from descriptors x where d.id = any(x.inputs) and x.state <> 'retired') then
            perform remove_descriptor(c, d.name);
        end if;
    end loop;
    update collections
    set tuned = coalesce(choice - 'attribute_weights' || jsonb_build_object('added', array(
            select x.name from descriptors x where x.collection = c.id and x.state = 'active' and stored.tuned->'added' ? x.name)), '{}'),
        attributes = (
            select coalesce(jsonb_agg(a - 'tuned' || jsonb_strip_nulls(jsonb_build_object(
                'tuned', choice->'attribute_weights'->(n::int - 1))) order by n), '[]')
            from jsonb_array_elements(attributes) with ordinality as listed(a, n))
    where id = c.id;
    delete from models m where m.collection = c.id and m.kind = 'calibration';  -- the labels may have changed
end $$;

-- Those without a calibration for today's attribute weights, or with twice the rows or many edited labels since.
create or replace function cbidr_engine.due_calibrations(collection int)
returns table (descriptor int, name text, rows bigint, relabelled bigint)
language plpgsql stable as $$
declare
    d descriptors;
    arriving boolean;
begin
    for d in select x.* from descriptors x join collections c on c.id = x.collection
             where c.id = $1 and c.positions ? 'label' and c.scratch_for is null and x.state = 'active' and x.queued
               and not exists (select from jobs j where j.collection = c.id and j.kind = 'tune' and j.state = 'running')
    loop
        execute format('select (select count(*) from %s) + coalesce((select rows from indexes where descriptor = $1), 0), '
                       'exists (select from %s where descriptor = $1)', store('tail', d.id), store('pending', d.collection))
        into rows, arriving using d.id;
        relabelled := (select c.relabelled from collections c where c.id = $1);
        if rows >= 20 and not arriving and not exists (
                select from models m where m.descriptor = d.id and m.kind = 'calibration' and m.in_use
                  and rows < 2 * (m.parameters->>'rows')::bigint
                  and relabelled - (m.parameters->>'relabelled')::bigint <= (m.parameters->>'cases')::bigint / 5
                  and m.parameters->'factors' = factors(collection_by_id($1))) then
            descriptor := d.id;
            name := d.name;
            return next;
        end if;
    end loop;
end $$;

create or replace function cbidr_engine.needs_calibration(collection int) returns boolean
language sql stable
return exists (select from cbidr_engine.due_calibrations(collection));

-- `parameters` has the "fit", or null for too few labels, and what it was made on: "factors", "rows", "cases", "relabelled".
create or replace function cbidr_engine.store_calibration(descriptor int, parameters jsonb) returns void
language sql set search_path from current as $$
    select use_model(add_model(d.collection, 'calibration', $2, d.id)) from descriptors d where d.id = $1
$$;
