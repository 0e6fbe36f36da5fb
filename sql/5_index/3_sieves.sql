-- The sieves between a probe and the full vectors: block bounds, coarse sketches, fine sketches.
-- `reach` is a signed sketch distance, so "at most" serves the near side and the far side alike.

create or replace function cbidr_engine.side(p cbidr_engine.probe) returns text
language sql immutable parallel safe
return case when p.sign > 0 then 'near' else 'far' end;

-- The blocks likely to hold the extreme rows: by their bounds, with a typical radius in place of the worst.
-- Only the cells on the probe's side are looked at, about ten times as many blocks as are wanted.
create or replace function cbidr_engine.promising_blocks(p cbidr_engine.probe, wanted int) returns setof int
language plpgsql stable as $$
declare
    cells int := least(4 + 10.0 * cardinality(p.cells) * wanted * (index_shape()).block_rows / p.rows, cardinality(p.cells));
begin
    if is_gated(p.descriptor) then
        return query select * from promising_blocks_gate(p, wanted);
        return;
    end if;
    return query execute format('select block from %s where cell = any($4) order by inner_product(%I, $1) - $2 * radius limit $3',
                                store('bounds', p.descriptor), side(p))
    using p.blend, 0.4 * p.miss, wanted, p.cells[:cells];
end $$;

-- The `wanted` places in these blocks whose coarse sketch is the most extreme.
create or replace function cbidr_engine.extreme_places(p cbidr_engine.probe, blocks int[], wanted int) returns setof int
language plpgsql stable as $$
begin
    if is_gated(p.descriptor) then
        return query select * from extreme_places_gate(p, blocks, wanted);
        return;
    end if;
    return query execute format($sql$
        select place from (select generate_series(block * $3, block * $3 + $3 - 1), unnest(array[%s]) from %s
                           where block = any((select $2)::int[])) as sketched(place, distance)
        where distance is not null order by distance %s limit $4
        $sql$, each_sketch('l2_distance(%1$s, $1)'), store('blocks', p.descriptor), case when p.sign < 0 then 'desc' end)
    using p.coarse, blocks, (index_shape()).block_rows, wanted;
end $$;

-- The places whose coarse sketch is within reach.
create or replace function cbidr_engine.places_within(p cbidr_engine.probe, reach float8) returns int[]
language plpgsql stable as $$
declare
    places int[];
begin
    if is_gated(p.descriptor) then
        return places_within_gate(p, reach);
    end if;
    execute pushed_down(p.descriptor, format($sql$
        select coalesce(array_agg(place), '{}') from (
            select block * $5 + unnest(array_remove(array[%s], null)) from %s
            where block = any(array(select block from %s where inner_product(%I, $2) - $3 * radius <= $4))) as passed(place)
        $sql$,
        case when p.sign > 0 then each_sketch('case when l2_distance(%1$s, $1) <= $6 then %2$s end')
             else each_sketch('case when l2_distance(%1$s, $1) >= $6 then %2$s end') end,
        store('blocks', p.descriptor), store('bounds', p.descriptor), side(p)))
    into places using p.coarse, p.blend, 2 * p.miss, reach * abs(reach) - p.sign * l2_norm(p.coarse) ^ 2,
        (index_shape()).block_rows, p.sign * reach;
    return places;
end $$;

-- The rows at these places whose fine sketch is within reach, the most extreme first.
create or replace function cbidr_engine.refine(p cbidr_engine.probe, places int[], reach float8) returns cbidr_engine.sieved
language plpgsql stable as $$
declare
    passed sieved;
begin
    if is_gated(p.descriptor) then
        return refine_gate(p, places, reach);
    end if;
    execute pushed_down(p.descriptor, format($sql$
        select coalesce(array_agg(id order by reach, id), '{}'), array_agg(profile order by reach, id), array_agg(reach order by reach, id)
        from (select id, profile, $2 * l2_distance(fine, $1) as reach from %s where place = any((select $3)::int[]) offset 0) as sketched
        where reach <= $4 and id <> all($5)
        $sql$, store('slots', p.descriptor)))
    into passed using p.fine, p.sign::float8, places, reach, p.hidden;
    return passed;
end $$;

-- The rows that may lie at `distance`, or on the probe's side of it. Null where a scan would be quicker, as for a query
-- that is unlike every row.
create or replace function cbidr_engine.sift(p cbidr_engine.probe, distance float8) returns cbidr_engine.sieved
language plpgsql stable as $$
declare
    reach float8 := reach(p.sign, p.scale, p.slack, distance);
    places int[] := places_within(p, reach);
    count int := cardinality(places);
    passing float8;
begin
    if count > p.rows / 4 + 3000 then
        passing := cardinality((refine(p, array(select places[n] from generate_series(1, count, count / 100) n), reach)).ids) / 100.0;
        -- Beside a row of a scan, a fine sketch costs half, and a vector read by its id three times as much.
        if count * (0.5 + 3 * passing) > 0.8 * p.rows then
            return null;
        end if;
    end if;
    return refine(p, places, reach);
end $$;

-- Those of the sieved rows that may do so for a tighter `distance`.
create or replace function cbidr_engine.still_within(passed cbidr_engine.sieved, p cbidr_engine.probe, distance float8)
returns bigint[]
language sql immutable parallel safe
return passed.ids[:coalesce(width_bucket(cbidr_engine.reach(p.sign, p.scale, p.slack, distance), passed.reaches), 0)];

-- Rows likely to be among the most extreme, found in so many blocks.
create or replace function cbidr_engine.likely_rows(p cbidr_engine.probe, blocks int, wanted int) returns cbidr_engine.sieved
language plpgsql stable as $$
begin
    return refine(p, array(select extreme_places(p, array(select promising_blocks(p, blocks)), wanted)), 'infinity');
end $$;
