-- The similarity join.

-- Up to eight of the rows' vectors that lie far apart.
create or replace function cbidr_engine.pivots(r cbidr_engine.request, ids bigint[]) returns vector[]
language plpgsql stable as $$
declare
    sample vector[];
    pivots vector[];
    farthest vector;
begin
    execute format('select array(select v from %s where id = any((select $1)::bigint[]) order by hashint8(id) limit 100)',
                   store('vectors', (r.descriptor).id))
    into sample using ids;
    pivots := sample[1:1];
    for n in 1..least(8, cardinality(sample)) loop
        execute format('select v from unnest($1) v order by (select min(%s) from unnest($2) p) desc limit 1', distance_sql(r.distance, 'v', 'p'))
        into farthest using sample, pivots;
        pivots := case when n = 1 then array[farthest] else pivots || farthest end;
    end loop;
    return pivots;
end $$;

-- For a metric: two rows within the radius are about as far as each other from every pivot. Rows are put in a grid by
-- their distances to three pivots, and only those in neighbouring cells are compared with all eight.
create or replace function cbidr_engine.metric_pairs_sql(r cbidr_engine.request, metric text) returns text
language sql stable
return format($sql$
    with measured as materialized (
        select id, array(select %2$s from unnest($3) p) as reaches from %1$s where id = any((select $1)::bigint[])
    ), widened as (
        select least($4 + 1e-4 * max(reach) + 1e-18, 1e30) as width from measured, unnest(reaches) reach
    ), placed as materialized (
        select id, reaches, floor(reaches[1] / width)::bigint as x, floor(coalesce(reaches[2], 0) / width)::bigint as y,
               floor(coalesce(reaches[3], 0) / width)::bigint as z
        from measured, widened
    ), close as (
        select a.id as id_a, b.id as id_b
        from (select id, reaches, x + i as x, y + j as y, z + k as z, (i, j, k) = (0, 0, 0) as same_cell
              from placed, generate_series(0, 1) i, generate_series(-1, 1) j, generate_series(-1, 1) k
              where (i, j, k) >= (0, 0, 0) offset 0) a
        join placed b using (x, y, z)
        where (a.id < b.id or not same_cell) and %4$s
        offset 0
    )
    select least(id_a, id_b), greatest(id_a, id_b), (select %3$s from %1$s a, %1$s b where a.id = id_a and b.id = id_b) from close
    $sql$, cbidr_engine.store('vectors', (r.descriptor).id), cbidr_engine.distance_sql(metric, 'v', 'p'),
    cbidr_engine.distance_sql(r.distance, 'a.v', 'b.v'),
    (select string_agg(format('(abs(a.reaches[%1$s] - b.reaches[%1$s]) > (select width from widened)) is not true', n), ' and ')
     from generate_series(8, 1, -1) n));

-- For any other distance: each row against all later ones, through the distance's sieve if it has one.
create or replace function cbidr_engine.all_pairs_sql(r cbidr_engine.request) returns text
language sql stable
return format($sql$
    -- subvector copies a long vector out of TOAST once, and not for every pair
    with chosen as materialized (select id, subvector(v, 1, 16000) as v from %s where id = any((select $1)::bigint[]))
    select ball.id, passed.id, %s
    from (select id, q, $2 as radius, %s from (select id, v as q, sieve_for($5, v, $2) as s from chosen offset 0) as sieves offset 0) as ball,
         lateral (%s) as passed
    $sql$, cbidr_engine.store('vectors', (r.descriptor).id), cbidr_engine.distance_sql(r.distance, 'passed.v', 'ball.q'),
    cbidr_engine.sieve_columns(r.distance, 's'),
    cbidr_engine.sieve_sql(r.distance, '(select * from chosen where id > ball.id) as later', 'ball'));

create or replace function cbidr.pairs(
    collection regclass, radius float8 default null, descriptor text default null, distance text default null,
    among bigint[] default null, filter jsonb default null, same_patient boolean default true)
returns setof cbidr.pair
language plpgsql stable rows 100 set search_path from current set jit = off set enable_mergejoin = off set work_mem = '64MB' as $$
declare
    most constant int := 1000000;
    c cbidr_engine.collection := collection_of(collection);
    r request := selecting(c, among, filter);
    metric text;
    ids bigint[];
    found_pairs cbidr.pair[];
begin
    radius := checked_radius(radius);
    -- A tuned descriptor brings the rows of one label together, which makes them no duplicates.
    r := by_descriptor(r, coalesce(descriptor, c.untuned->>'descriptor'), distance);
    ids := array(select unnest(selected(r, null)) except select unnest(r.stale));
    if r.all_stale then
        return;
    end if;
    metric := case when r.distance = 'squared_euclidean' then 'euclidean' when (distance_named(r.distance)).metric then r.distance end;
    execute format(
        'select array(select row(a, b, distance)::cbidr.pair from (%s offset 0) as pair(a, b, distance) where distance <= $2 and %s limit $6)',
        case when metric is null then all_pairs_sql(r) else metric_pairs_sql(r, metric) end,
        case when same_patient is not false or c.patient is null then 'true' else format(
            '((select %1$s from only %2$s s where s.%3$I = pair.a) = (select %1$s from only %2$s s where s.%3$I = pair.b)) is not true',
            group_sql(c, 'patient'), c.source, c.key) end)
    into found_pairs
    using ids, radius, case when metric is not null then pivots(r, ids) end,
          case when r.distance = 'squared_euclidean' then sqrt(radius) else radius end, r.distance, most + 1;
    if cardinality(found_pairs) > most then
        raise program_limit_exceeded using
            message = format('more than %s pairs lie within %s', most, radius),
            hint = 'Give a smaller radius, or fewer rows through among or filter.';
    end if;
    return query select * from unnest(found_pairs) p order by p.distance, p.id_a, p.id_b;
end $$;
comment on function cbidr.pairs is 'Every two rows at most radius apart, the closest first: near-duplicates.';
