-- The query's vector under a request's descriptor: a row's, an upload's or the caller's, moved by relevance feedback.

-- Past this length, float32 distances overflow.
create or replace function cbidr_engine.is_measurable(v vector) returns boolean
language sql immutable parallel safe
return vector_norm(v) <= 1e18;

create or replace function cbidr_engine.subject(
    like_id bigint, like_upload bigint, like_vector vector, relevant bigint[], irrelevant bigint[], concepts text[] default null)
returns cbidr_engine.subject
language sql immutable parallel safe
return row(like_id, like_upload, like_vector, relevant, irrelevant, concepts)::cbidr_engine.subject;

create or replace function cbidr_engine.has_image(subject cbidr_engine.subject) returns boolean
language sql immutable parallel safe
return num_nonnulls(subject.like_id, subject.like_upload, subject.like_vector, nullif(subject.relevant, '{}')) > 0;

-- Null if the row has nothing to describe, unless a vector is `required`.
create or replace function cbidr_engine.vector_of_row(r cbidr_engine.request, id bigint, required boolean) returns vector
language plpgsql stable as $$
declare
    c collection := r.collection;
    d descriptors := r.descriptor;
    v vector;
    cause text;
    skipped boolean;
begin
    if not (r.all_stale or id = any(r.stale)) then
        v := stored_vector(d.id, id);
        if v is not null then
            return v;
        end if;
        execute format('select true, cause from %s where id = $1 and descriptor = $2', store('skips', c.id))
        into skipped, cause using id, d.id;
        if skipped and cause is null and not required then
            return null;
        end if;
    end if;
    perform check_rows(c, array[id]);
    raise object_not_in_prerequisite_state using
        message = format('row %s of %s %s', id, c.source, case
            when skipped is null then format('is still waiting for its %s descriptor', d.name)
            when cause is null then format('has nothing to describe for "%s"', d.name)
            else 'could not be described: ' || cause end),
        hint = case when skipped is null
            then format('Commit, and CALL cbidr.wait(%L); cbidr.status shows whether a worker is running.', c.source)
            else 'Mend the row, or search by another row or descriptor.' end;
end $$;

create or replace function cbidr_engine.check_rows(c cbidr_engine.collection, ids bigint[]) returns void
language plpgsql stable as $$
declare
    stranger bigint[];
begin
    execute format('select array(select id from unnest($1) as given(id) where not exists (select from only %s s where s.%I = given.id) limit 1)',
                   c.source, c.key)
    into stranger using ids;
    if stranger <> '{}' then
        raise no_data_found using
            message = format('%s has no row with %s = %s', c.source, c.key, coalesce(stranger[1]::text, 'null')),
            hint = 'Give the key of a row that you may see.';
    end if;
end $$;

create or replace function cbidr_engine.clinical_of_upload(c cbidr_engine.collection, id bigint) returns jsonb
language plpgsql stable as $$
declare
    clinical jsonb;
begin
    select u.clinical into clinical from uploads u
    where u.id = $2 and u.collection = c.id and u.owner = current_user and u.expires > now();
    if not found then
        raise no_data_found using
            message = format('you have no upload %s for %s', id, c.source),
            hint = 'An upload belongs to one role and one collection, and expires after a day. Upload the image again.';
    end if;
    return clinical;
end $$;

create or replace function cbidr_engine.vector_of_upload(r cbidr_engine.request, id bigint, required boolean) returns vector
language plpgsql stable as $$
declare
    stored upload_vectors;
    job jobs;
begin
    select * into stored from upload_vectors x where x.upload = $2 and x.descriptor = (r.descriptor).id;
    if stored.v is not null or (found and stored.cause is null and not required) then
        return stored.v;
    end if;
    select * into job from jobs j where j.id = $2;
    if job.state = 'done' and not required and stored.upload is null and (r.descriptor).fingerprint is null then
        return null;  -- no row had anything to fit it on
    end if;
    raise object_not_in_prerequisite_state using
        message = format('upload %s %s', id, case
            when job.state = 'failed' then 'could not be described: ' || job.message
            when stored.cause is not null then 'could not be described: ' || stored.cause
            when stored.upload is not null then format('has nothing to describe for "%s"', (r.descriptor).name)
            when job.state = 'done' then format('is older than this version of descriptor "%s"', (r.descriptor).name)
            else 'is still waiting for the worker' end),
        hint = case when stored.upload is not null then 'Search it by another descriptor.'
                    when job.finished is null then format('CALL cbidr.wait(%L, %s);', (r.collection).source, id)
                    else 'Upload the image again.' end;
end $$;

create or replace function cbidr_engine.check_marks(subject cbidr_engine.subject) returns void
language plpgsql immutable as $$
begin
    if greatest(cardinality(subject.relevant), cardinality(subject.irrelevant)) > 1000 then
        raise program_limit_exceeded using
            message = format('%s rows are marked', greatest(cardinality(subject.relevant), cardinality(subject.irrelevant))),
            hint = 'Mark at most 1,000 rows as relevant, and 1,000 as irrelevant.';
    elsif subject.relevant && subject.irrelevant then
        raise invalid_parameter_value using
            message = format('row %s is both relevant and irrelevant',
                             (select min(id) from unnest(subject.relevant) id where id = any(subject.irrelevant))),
            hint = 'Name each row in one list only.';
    end if;
end $$;

-- Of those `ids` that have a vector which is not void. One statement reads all, since a row policy makes each costly.
create or replace function cbidr_engine.vectors_of_rows(r cbidr_engine.request, ids bigint[]) returns table (id bigint, v vector)
language plpgsql stable as $$
begin
    return query execute format('select id, v from %s as wanted where id <> all($2) and not $3', vectors_sql((r.descriptor).id, '$1'))
    using ids, r.stale, r.all_stale;
end $$;

-- Rocchio's rule, with weights 1, 0.75 and -0.15. They are scaled to sum 1, so that distances keep their scale.
-- A component that is negative in none of the vectors is not made so.
create or replace function cbidr_engine.moved(r cbidr_engine.request, v vector, subject cbidr_engine.subject) returns vector
language plpgsql stable as $$
begin
    return (
        with marked as materialized (
            select v, 1::float8 as weight
            union all
            select coalesce(stored.v, vector_of_row(r, id, false)), weight
            from (select distinct unnest(subject.relevant), 0.75 union select unnest(subject.irrelevant), -0.15) as mark(id, weight)
            left join vectors_of_rows(r, subject.relevant || subject.irrelevant) stored using (id)
        ), shares as (
            select m.v, weight / count(*) over (partition by weight) as share from marked m where m.v is not null
        ), components as (
            select n, sum(share * x) / sum(share) as mean, min(x) as lowest
            from shares, unnest(shares.v::real[]) with ordinality as component(x, n)
            group by n having sum(share) > 0
        )
        select array_agg(case when abs(mean) < 1e-37 or (mean < 0 and lowest >= 0) then 0 else mean end order by n)::vector
        from components);
end $$;

-- Null for a query without an image; and for one with nothing to describe, unless a vector is `required`.
create or replace function cbidr_engine.query_vector(r cbidr_engine.request, subject cbidr_engine.subject, required boolean)
returns vector
language plpgsql stable as $$
declare
    d descriptors := r.descriptor;
    v vector := subject.like_vector;
begin
    if subject.like_id is not null then
        v := vector_of_row(r, subject.like_id, required);
    elsif subject.like_upload is not null then
        v := vector_of_upload(r, subject.like_upload, required);
    elsif vector_dims(v) <> d.dimensions or not is_measurable(v) then
        raise data_exception using
            message = format('like_vector has %s dimensions and length %s', vector_dims(v), vector_norm(v)::real),
            hint = format('Descriptor "%s" has %s dimensions, and lengths up to 1e18.', d.name, d.dimensions);
    end if;
    if subject.relevant || subject.irrelevant <> '{}' then
        v := moved(r, v, subject);
        if v is null and required then
            perform vector_of_row(r, id, true) from unnest(subject.relevant) id;
        end if;
    end if;
    if r.distance <> 'euclidean' then
        perform check_signs(r.distance, has_negatives(v), 'a query with negative values');
    end if;
    return v;
end $$;
