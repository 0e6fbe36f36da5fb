-- For the similarity join: a few numbers for each row, which differ little between two rows that are within the radius.

-- Up to eight vectors of the sample that lie far apart.
create or replace function cbidr_engine.pivots(sample vector[], metric text) returns vector[]
language plpgsql stable as $$
declare
    pivots vector[] := sample[1:1];
    farthest vector;
begin
    for n in 1..least(8, cardinality(sample)) loop
        execute format('select v from unnest($1) v order by (select min(%s) from unnest($2) p) desc limit 1', distance_sql(metric, 'v', 'p'))
        into farthest using sample, pivots;
        pivots := case when n = 1 then array[farthest] else pivots || farthest end;
    end loop;
    return pivots;
end $$;

-- The directions in which the sample departs from its first vector, at right angles but for rounding (Gram-Schmidt).
create or replace function cbidr_engine.spanning_axes(sample vector[]) returns vector[]
language plpgsql immutable as $$
declare
    size int[] := array[vector_dims(sample[1])];
    ones vector := array_fill(1::real, size);
    axes vector[] := '{}';
    axis vector;
    rest vector;
begin
    foreach rest in array sample[2:] loop
        rest := l2_normalize(rest - sample[1]);
        foreach axis in array axes loop
            rest := rest - axis * array_fill((round(inner_product(rest, axis) * 1e9) / 1e9)::real, size)::vector;
        end loop;
        if vector_norm(rest) > 0.01 then
            axes := axes || (l2_normalize(rest) + ones - ones);  -- tiny components go, since an underflow is an error
        end if;
    end loop;
    return axes;
end $$;

-- Each row's coordinates on some axes. Those of two rows within the radius are at most `width` apart by Euclidean distance.
-- At unit length, cosine distance is half the squared Euclidean.
create or replace function cbidr_engine.projections(
    descriptor int, distance text, radius float8, sample vector[], inout ids bigint[], out sketches vector[], out width float8)
language plpgsql stable as $$
declare
    error float8 := sum_error(vector_dims(sample[1]));
    axes vector[];
    longest float8;
    stretch float8;
begin
    if is_gated(descriptor) then
        select * into ids, sketches, width from projections_gate(descriptor, distance, radius, sample, ids);
        return;
    elsif distance = 'cosine' then
        sample := array(select l2_normalize(unnest(sample)));
    end if;
    -- Finding the axes takes time quadratic in their number, and must not outweigh the join.
    axes := spanning_axes(sample[:least(sqrt(2 * cardinality(ids)), 64)::int + 1]);
    if axes = '{}' then
        return;
    end if;
    execute pushed_down(descriptor, format($sql$
        select array_agg(id), array_agg(array(select inner_product(u, unnest($3)))::vector), max(vector_norm(u))
        from (select id, %s - $2 as u from %s where id = any((select $1)::bigint[]) offset 0) as centred
        $sql$, case distance when 'cosine' then 'l2_normalize(v)' else 'v' end, store('vectors', descriptor)))
    into ids, sketches, longest using ids, sample[1], axes;
    -- By Gershgorin's theorem, axes that are not quite at right angles lengthen a vector by no more than this.
    stretch := (select sqrt(max((select sum(abs(inner_product(a, b)) + error) from unnest(axes) b))) from unnest(axes) a);
    radius := case distance when 'euclidean' then radius when 'cosine' then sqrt(2 * radius + 8 * error) else sqrt(radius) end;
    width := least(radius * stretch * (1 + 2 * error) + 2 * sqrt(cardinality(axes)) * error * longest + 1e-18, 1e30);
end $$;

-- Each row's distances to some pivots. For a metric, those of two rows within the radius differ by at most `width` each.
create or replace function cbidr_engine.pivot_distances(
    descriptor int, distance text, radius float8, sample vector[], inout ids bigint[], out sketches vector[], out width float8)
language plpgsql stable as $$
declare
    longest float8;
begin
    if is_gated(descriptor) then
        select * into ids, sketches, width from pivot_distances_gate(descriptor, distance, radius, sample, ids);
        return;
    end if;
    -- Bringing them into float32's range widens no gap.
    execute pushed_down(descriptor, format($sql$
        select array_agg(id), array_agg(sketch), max(vector_norm(sketch))
        from (select id, array(select least(greatest(%s, 1e-30), 1e18) from unnest($2) p)::vector as sketch
              from %s where id = any((select $1)::bigint[]) offset 0) as measured
        $sql$, distance_sql(distance, 'v', 'p'), store('vectors', descriptor)))
    into ids, sketches, longest using ids, pivots(sample, distance);
    width := least(radius + 1e-4 * longest + 1e-18, 1e30);
end $$;

-- `id_a` and `id_b` of the rows $1 whose sketches $4 are within the width $5; $6 is a vector of that width in every number.
-- Rows are put in a grid by three numbers, and compared with the neighbouring cells alone.
-- Unless `projected`, the width bounds the gap in each number. A point lies in such a box just when its cityblock
-- distances to two opposite corners sum to theirs.
create or replace function cbidr_engine.close_pairs_sql(projected boolean) returns text
language sql stable parallel safe
return $sql$
    with placed as materialized (
        select id, sketch, floor(numbers[1] / $5)::bigint as x, floor(coalesce(numbers[2], 0) / $5)::bigint as y,
               floor(coalesce(numbers[3], 0) / $5)::bigint as z
        from (select id, sketch, sketch::real[] as numbers from unnest($1, $4) as listed(id, sketch) offset 0) as listed
    )
    select least(a.id, b.id) as id_a, greatest(a.id, b.id) as id_b
    from (select id, sketch, sketch - $6 as low, sketch + $6 as high,
                 x + i as x, y + j as y, z + k as z, (i, j, k) = (0, 0, 0) as same_cell
          from placed, generate_series(0, 1) i, generate_series(-1, 1) j, generate_series(-1, 1) k
          where (i, j, k) >= (0, 0, 0) offset 0) a
    join placed b using (x, y, z)
    where (a.id < b.id or not same_cell) and
    $sql$ || case when projected then 'l2_distance(a.sketch, b.sketch) <= $5'
                  else 'l1_distance(b.sketch, low) + l1_distance(b.sketch, high) <= 2.004 * vector_dims($6) * $5' end;
