-- A fold is a scratch collection of the training patients, which only workers can read.
-- Its columns are id, v, label, patient, and a1, a2, ... for the attributes.

create or replace function cbidr_engine.scratch_type(attribute jsonb) returns text
language sql stable
return case attribute->>'family'
    when 'set' then 'text[]' when 'bits' then format('bit(%s)', (attribute->>'length')::int)
    when 'text' then 'text' else attribute->>'type' end;

-- `cases` is a list of objects by column. Without `dimensions` the fold has no vectors.
create or replace function cbidr_engine.create_scratch(parent int, job bigint, cases jsonb, dimensions int, out id int, out name text)
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
declare
    original collection := collection_by_id(parent);
    c collection;
    clinical text[] := array(select 'a' || generate_series(1, jsonb_array_length(original.attributes)));
begin
    name := store('fold', nextval('worker_ids')::int);
    execute format('create table %1$s (id bigint primary key, v %2$s(%3$s), label text, patient text %4$s);'
                   'revoke all on %1$s from public; grant update (v) on %1$s to cbidr_worker',
        name, pgvector_type('vector'), coalesce(dimensions, 1),
        (select string_agg(format(', a%s %s', n, scratch_type(a)), '' order by n)
         from jsonb_array_elements(original.attributes) with ordinality as listed(a, n)));
    execute format('insert into %1$s select * from jsonb_populate_recordset(null::%1$s, $1)', name) using cases;

    c.source := name::regclass;
    c.key := 'id';
    c.embedding := 'v';
    c.label := 'label';
    c.patient := 'patient';
    -- As the user declared them; nothing that was fitted or tuned on all rows comes along.
    select coalesce(jsonb_agg(a - 'tuned' || jsonb_build_object('name', 'a' || n) order by n), '[]') into c.attributes
    from collections stored, jsonb_array_elements(stored.attributes) with ordinality as listed(a, n) where stored.id = parent;
    perform register(c, null, clinical);
    c := inspect(registration(c.source));
    execute format('grant select on %s to cbidr_worker', name);
    update collections stored set scratch_for = job where stored.id = c.id;
    perform refit_edges(c);
    if dimensions is not null then
        perform add_untrained(c, 'v', false);
    end if;
    id := c.id;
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
