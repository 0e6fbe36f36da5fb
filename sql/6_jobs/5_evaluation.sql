-- A fold is a scratch collection of the training patients, which only workers can read; the held-out rows are its uploads.
-- Its columns are id, label, patient, concepts, and a1, a2, ... for the attributes.

create or replace function cbidr_engine.scratch_type(attribute jsonb) returns text
language sql stable
return case attribute->>'family'
    when 'set' then 'text[]' when 'bits' then format('bit(%s)', (attribute->>'length')::int)
    when 'text' then 'text' else attribute->>'type' end;

-- `cases` is a list of objects by column.
create or replace function cbidr_engine.create_scratch(parent int, job bigint, cases jsonb, out id int, out name text)
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    original collection := collection_by_id(parent);
    c collection;
    clinical text[] := array(select 'a' || generate_series(1, jsonb_array_length(original.attributes)));
begin
    name := store('fold', nextval('worker_ids')::int);
    execute format('create table %1$s (id bigint primary key, label text, patient text, concepts text[] %2$s);'
                   'revoke all on %1$s from public; grant update (label) on %1$s to cbidr_worker',
        name, (select string_agg(format(', a%s %s', n, scratch_type(a)), '' order by n)
               from jsonb_array_elements(original.attributes) with ordinality as listed(a, n)));
    execute format('insert into %1$s select * from jsonb_populate_recordset(null::%1$s, $1); analyze %1$s', name) using cases;

    c.source := name::regclass;
    c.key := 'id';
    c.label := 'label';
    c.patient := 'patient';
    c.concepts := 'concepts';
    -- As the user declared them; nothing that was fitted or tuned on all rows comes along.
    select coalesce(jsonb_agg(a - 'tuned' || jsonb_build_object('name', 'a' || n) order by n), '[]') into c.attributes
    from collections stored, jsonb_array_elements(stored.attributes) with ordinality as listed(a, n) where stored.id = parent;
    perform register(c, null, clinical);
    c := inspect(registration(c.source));
    execute format('grant select on %s to cbidr_worker', name);
    update collections stored
    set scratch_for = job, configured = jsonb_strip_nulls(jsonb_build_object(
        'association', original.settings->'association', 'relearn_after', original.settings->'relearn_after'))
    where stored.id = c.id;
    perform refit_edges(c);
    id := c.id;
end $$;

-- An upload for each object of clinical values. They are done at once, since the fold supplies their vectors.
create or replace function cbidr_engine.add_scratch_queries(collection int, queries jsonb, asker name default current_user)
returns bigint[]
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    ids bigint[];
begin
    with made as (
        insert into uploads (collection, owner, image, clinical)
        select c.id, asker, '', query from collections c, jsonb_array_elements(queries) with ordinality as listed(query, n)
        where c.id = $1 and c.scratch_for is not null order by n returning id)
    select array_agg(id order by id) into ids from made;
    update jobs set state = 'done', finished = now() where id = any((select ids)::bigint[]);
    return ids;
end $$;

create or replace function cbidr_engine.add_scratch_descriptor(collection int, name text, dimensions int, distances text[])
returns int
language sql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
    insert into descriptors (collection, name, version, place, reads, dimensions, distances, queued, state)
    select c.id, $2, 1, 1 + (select count(*) from descriptors d where d.collection = c.id), 'image', $3, $4, true, 'active'
    from collections c where c.id = $1 and c.scratch_for is not null
    returning id
$$;

-- A null vector is a row with nothing to describe. A fold is scanned, so nothing goes to the index's tail.
create or replace function cbidr_engine.fill_scratch(descriptor int, ids bigint[], vectors vector[], uploads boolean) returns void
language plpgsql set search_path from current as $$
begin
    execute case when uploads then 'insert into upload_vectors (upload, descriptor, v) select id, $1, v from unnest($2, $3) as given(id, v)'
        else format('with given as (select * from unnest($2, $3) as given(id, v)), '
                    'described as (insert into %s select * from given where v is not null) '
                    'insert into %s (id, descriptor) select id, $1 from given where v is null',
                    store('vectors', descriptor), store('skips', (select collection from descriptors where id = descriptor))) end
    using descriptor, ids, vectors;
end $$;

-- From each of `queries` to each of `stored`, a line for each query.
create or replace function cbidr_engine.distance_matrix(distance text, queries vector[], stored vector[]) returns float8[]
language plpgsql stable set search_path from current as $$
declare
    matrix float8[];
begin
    execute format('select array(select array(select %s from unnest($2) v) from unnest($1) q)', distance_sql(distance, 'v', 'q'))
    into matrix using queries, stored;
    return matrix;
end $$;

create or replace function cbidr_engine.drop_scratch(collection int) returns void
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    fold regclass;
begin
    perform lock_upkeep(collection), lock_collection(collection);
    delete from collections where id = collection and scratch_for is not null returning source into fold;
    if found then
        execute format('drop table %s', fold);
    end if;
end $$;

create or replace function cbidr_engine.store_evaluation(job bigint, summary jsonb, report text, queries jsonb) returns void
language sql set search_path from current as $$
    with stored as (
        insert into evaluations (id, collection, label_revision, summary, report)
        select j.id, c.id, c.label_revision, $2, $3 from jobs j join collections c on c.id = j.collection where j.id = $1
        on conflict do nothing returning id)
    insert into evaluation_queries
    select query.* from stored, jsonb_array_elements($4) item,
        jsonb_populate_record(null::evaluation_queries, item || jsonb_build_object('evaluation', stored.id)) query
$$;
