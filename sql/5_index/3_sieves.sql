-- The sieves between a probe and the full vectors: block bounds, coarse sketches, fine sketches.
-- `reach` is a signed sketch distance, so "at most" serves the near side and the far side alike.

create or replace function cbidr_engine.side(p cbidr_engine.probe) returns text
language sql immutable parallel safe
return case when p.sign > 0 then 'near' else 'far' end;

-- The blocks likely to hold the extreme rows: their bounds, with a typical radius in place of the worst.
create or replace function cbidr_engine.promising_blocks(p cbidr_engine.probe, wanted int) returns int[]
language plpgsql stable as $$
declare
    blocks int[];
begin
    execute format('select array(select block from %s order by inner_product(%I, $1) - $2 * radius limit $3)',
                   store('bounds', p.descriptor), side(p))
    into blocks using p.blend, 0.2 * p.miss, wanted;
    return blocks;
end $$;

-- The places whose coarse sketch is within reach.
create or replace function cbidr_engine.places_within(p cbidr_engine.probe, reach float8) returns int[]
language plpgsql stable as $$
declare
    places int[];
begin
    execute format($sql$
        select array(
            select block * $5 + unnest(array_remove(array[%s], null)) from %s
            where block = any(array(select block from %s where inner_product(%I, $2) - $3 * radius <= $4)))
        $sql$,
        each_sketch(format('case when l2_distance(%%1$s, $1) %s $6 then %%2$s end', case when p.sign > 0 then '<=' else '>=' end)),
        store('blocks', p.descriptor), store('bounds', p.descriptor), side(p))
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
    execute format($sql$
        select coalesce(array_agg(id), '{}'), array_agg(profile), array_agg(reach) from (
            select * from (select id, profile, $2 * l2_distance(fine, $1) as reach from %s
                           where place = any((select $3)::int[]) and id <> all($5) offset 0) as sketched
            where reach <= $4 order by reach) as sorted
        $sql$, store('slots', p.descriptor))
    into passed using p.fine, p.sign::float8, places, reach, p.hidden;
    return passed;
end $$;

create or replace function cbidr_engine.seeds_from_blocks(p cbidr_engine.probe, blocks int) returns cbidr_engine.sieved
language plpgsql stable as $$
begin
    return refine(p, array(select block * s.block_rows + generate_series(0, s.block_rows - 1)
                           from unnest(promising_blocks(p, blocks)) block, index_shape() s), 'infinity');
end $$;
