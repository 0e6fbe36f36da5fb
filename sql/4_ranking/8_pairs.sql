-- The similarity join.

-- Of the two ids and the distance that a statement gives: up to $3 pairs that are within the radius $2,
-- and of two patients unless `same_patient`.
create or replace function cbidr_engine.kept_pairs_sql(c cbidr_engine.collection, statement text, same_patient boolean) returns text
language plpgsql stable as $$
begin
    return format(
        'select array(select row(a, b, distance)::cbidr.pair from (%s offset 0) as pair(a, b, distance) where distance <= $2 and %s limit $3)',
        statement, case when same_patient or c.patient is null then 'true' else format(
            '((select %1$s from only %2$s s where s.%3$I = pair.a) = (select %1$s from only %2$s s where s.%3$I = pair.b)) is not true',
            group_sql(c, 'patient'), c.source, c.key) end);
end $$;

-- Null where the distance has no sketches, or they would leave so many pairs that comparing all is quicker.
create or replace function cbidr_engine.sketched_pairs(
    r cbidr_engine.request, ids bigint[], radius float8, same_patient boolean, at_most int)
returns cbidr.pair[]
language plpgsql stable as $$
declare
    projected boolean := r.distance in ('euclidean', 'squared_euclidean', 'cosine');
    tried constant int := 150;
    sample vector[];
    s record;
    margin vector;
    trial record;
    passed bigint;
    pairs cbidr.pair[];
begin
    if cardinality(ids) < 2 * tried or not (projected or (distance_named(r.distance)).metric) then
        return null;
    end if;
    sample := array(select v from vectors_of_rows(r, array(select id from unnest(ids) id order by hashint8(id) limit 100))
                    order by hashint8(id));
    s := case when projected then projections((r.descriptor).id, r.distance, radius, sample, ids)
              else pivot_distances((r.descriptor).id, r.distance, radius, sample, ids) end;
    if s.sketches is null then
        return null;
    end if;
    margin := array_fill(s.width::real, array[vector_dims(s.sketches[1])]);
    select array_agg(id) as ids, array_agg(sketch) as sketches into trial
    from (select * from unnest(s.ids, s.sketches) as listed(id, sketch) order by hashint8(id) desc limit tried) as few;
    execute format('select count(*) from (%s) as close', close_pairs_sql(projected))
    into passed using trial.ids, radius, at_most, trial.sketches, s.width, margin;
    if passed > 0.06 * tried * tried / 2 then  -- looking two vectors up costs as much as a dozen distances
        return null;
    end if;
    execute kept_pairs_sql(r.collection, format(
        case when (r.descriptor).revision is null
            then 'select id_a, id_b, (select %2$s from %1$s a, %1$s b where a.id = id_a and b.id = id_b) from (%3$s offset 0) as close'
            -- The two rows may lie on different nodes, so the candidates' vectors come to the coordinator, once each.
            else 'with close as materialized (%3$s), fetched as materialized (select * from %4$s) '
                 'select id_a, id_b, %2$s from close join fetched a on a.id = id_a join fetched b on b.id = id_b' end,
        store('vectors', (r.descriptor).id), distance_sql(r.distance, 'a.v', 'b.v'), close_pairs_sql(projected),
        vectors_sql((r.descriptor).id, 'array(select id_a from close union select id_b from close)')), same_patient)
    into pairs using s.ids, radius, at_most, s.sketches, s.width, margin;
    return pairs;
end $$;

-- Every row against a batch of later ones at a time, through the distance's sieve if it has one. `ids` are in order.
create or replace function cbidr_engine.all_pairs(r cbidr_engine.request, ids bigint[], radius float8, same_patient boolean, at_most int)
returns cbidr.pair[]
language plpgsql stable as $$
declare
    sieved boolean := (distance_named(r.distance)).sieve is not null;
    -- A batch fits the processor's cache; but a row's sieve is made anew for each, so for those it only fits work_mem.
    size int := least(case when sieved then 8e6 else 2e5 end / (r.descriptor).dimensions + 50, 20000);
    -- subvector copies a long vector out of TOAST once, and not for every pair.
    earlier text := format('select id, subvector(v, 1, 16000) as q from %s as stored offset 0', vectors_sql((r.descriptor).id, '$1'));
    later constant text := '(select * from unnest($4, $5) as batch(id, v) where id > ball.id offset 0) as later';
    statement text := kept_pairs_sql(r.collection, case
        when sieved then format($sql$
            select ball.id, passed.id, %s
            from (select id, q, $2 as radius, %s
                  from (select *, sieve_for($6, q, $2) as s from (%s) as earlier offset 0) as sieves offset 0) as ball,
                 lateral (%s) as passed
            $sql$, distance_sql(r.distance, 'passed.v', 'ball.q'), sieve_columns(r.distance, 's'), earlier,
            sieve_sql(r.distance, later, 'ball'))
        else format('select ball.id, later.id, %s from (%s) as ball, lateral %s', distance_sql(r.distance, 'v', 'q'), earlier, later)
        end, same_patient);
    batch record;
    more cbidr.pair[];
    pairs cbidr.pair[] := '{}';
begin
    for head in 1..cardinality(ids) by size loop
        select array_agg(id) as ids, array_agg(v) as vectors into batch from vectors_of_rows(r, ids[head:head + size - 1]);
        execute statement into more using ids[:head + size - 2], radius, at_most - cardinality(pairs), batch.ids, batch.vectors, r.distance;
        pairs := pairs || more;
        exit when cardinality(pairs) = at_most;
    end loop;
    return pairs;
end $$;

create or replace function cbidr.pairs(
    collection regclass, radius float8 default null, descriptor text default null, distance text default null,
    among bigint[] default null, filter jsonb default null, same_patient boolean default true)
returns setof cbidr.pair
language plpgsql stable rows 100 set search_path from current set jit = off set enable_mergejoin = off set work_mem = '64MB' as $$
declare
    most constant int := 1000000;
    c cbidr_engine.collection := collection_of(collection);
    r request := selecting(c, among, filter);
    ids bigint[];
    found_pairs cbidr.pair[];
begin
    radius := checked_radius(radius);
    -- A tuned descriptor brings the rows of one label together, which makes them no duplicates.
    r := by_descriptor(r, coalesce(descriptor, c.untuned->>'descriptor'), distance);
    if r.all_stale then
        return;
    end if;
    execute format('select array(select id from %s as stored order by id)', distances_sql((r.descriptor).id, null, null, '$1', '$2'))
    into ids using selected(r, null), r.stale;
    same_patient := same_patient is not false;
    found_pairs := coalesce(sketched_pairs(r, ids, radius, same_patient, most + 1), all_pairs(r, ids, radius, same_patient, most + 1));
    if cardinality(found_pairs) > most then
        raise program_limit_exceeded using
            message = format('more than %s pairs lie within %s', most, radius),
            hint = 'Give a smaller radius, or fewer rows through among or filter.';
    end if;
    return query select * from unnest(found_pairs) p order by p.distance, p.id_a, p.id_b;
end $$;
comment on function cbidr.pairs is 'Every two rows at most radius apart, the closest first: near-duplicates.';
