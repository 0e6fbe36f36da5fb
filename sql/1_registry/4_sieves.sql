-- Exact lower bounds for the distances that pgvector lacks. None rests on the triangle inequality.
--
-- Each is a sum, or a maximum, of one term for each component. A broken line below that term is a sum of multiples of
-- |x - knot|, and over all components each of those is one call of pgvector's cityblock distance. So, for a query q:
--   a row v within the radius has  cityblock(v, q) - lean * euclidean(v, q) <= reach,
--   and its distance is at least   constant + sum(factor * cityblock(v * weights, knot)) + its positive values at `zeros`.

create or replace function cbidr_engine.times(v vector, factor float8) returns vector
language sql immutable strict parallel safe
return array(select case when abs(x * factor) < 1e-37 then 0 else x * factor end from unnest(v::real[]) x)::vector;

-- The relative error of a float32 sum of this many terms, at worst.
create or replace function cbidr_engine.sum_error(terms int) returns float8
language sql immutable parallel safe
return 6e-8::float8 * (terms + 8);

-- The radius plus each gap's excess over it: no lower bound, but beyond the radius just when the distance is.
-- No distance reaches 1e19, and a radius far beyond that would round the rest of the sum away.
create or replace function cbidr_engine.chebyshev_sieve(q vector, radius float8) returns cbidr_engine.sieve
language plpgsql immutable strict parallel safe as $$
declare
    size int := vector_dims(q);
    wide float8 := least(radius, 1e19) * (1 + 1e-6) + 2e-7 * vector_norm(q) + 1e-30;
    margin vector := array_fill(wide::real, array[size]);
    factor float8 := (1 - sum_error(size)) / 2;
begin
    return row(size * wide * (1 + sum_error(size)), 0, null, null, array[q - margin, q + margin], array[factor, factor],
               least(radius, 1e19) - size * wide * (1 + 2e-7) - 2e-7 * sqrt(size) * vector_norm(q))::sieve;
end $$;

-- With t = x / q the term is |t - 1| / (|t| + 1): tangents lie below it up to 1, and chords beyond. Where q is 0, it is 1.
create or replace function cbidr_engine.canberra_sieve(q vector, radius float8) returns cbidr_engine.sieve
language plpgsql immutable strict parallel safe as $$
declare
    places float8[] := '{0, 0.35, 1, 2, 7}';
    heights float8[] := '{0.93, 0.325, 0, 0.3333, 0.75}';
    error float8 := sum_error(vector_dims(q));
    largest float8 := greatest((select max(abs(x)) from unnest(q::real[]) x), 1e-30);
    levels vector;
    counted int;
    s sieve;
begin
    -- No weight is below 1, so no product underflows. Tiny components are left out: they would drown the rest in rounding.
    select array_agg(case when kept then largest / x else 0 end), array_agg(kept::int * largest), sum(kept::int),
           binary_quantize(array_agg((x = 0)::int)::vector)
    into s.weights, levels, counted, s.zeros
    from (select x, abs(x) > 1e-4 * largest from unnest(q::real[]) x) as component(x, kept);
    select array_agg(times(levels, place)), array_agg((bend / 2 - error * (abs(bend) + 0.1)) / largest)
    into s.knots, s.factors
    from (select place, slope - lag(slope, 1, 0) over (order by place)
          from (select place, coalesce((lead(height) over w - height) / (lead(place) over w - place), 0)
                from unnest(places, heights) as corner(place, height) window w as (order by place)) as slopes(place, slope)
         ) as bends(place, bend);
    s.constant := counted * ((heights[1] + heights[cardinality(heights)]) / 2 - 1e-5);
    -- No |x| + |q| exceeds twice the largest |q| plus the Euclidean distance.
    s.lean := least(radius, 1e6) * (1 + 3 * error);
    s.reach := 2 * largest * s.lean + 1e-18 * s.lean;
    return s;
end $$;

-- The term is convex in t = x / q, so its tangents lie below it. They touch where a row at the radius would differ.
create or replace function cbidr_engine.jeffrey_sieve(q vector, radius float8) returns cbidr_engine.sieve
language plpgsql immutable strict parallel safe as $$
declare
    error float8 := sum_error(vector_dims(q));
    total float8 := (select sum(x::float8) from unnest(q::real[]) x);
    spread float8 := least(greatest(sqrt(4 * least(radius, 1e30) / greatest(total, 1e-60)), 1e-3), 1);
    s sieve;
begin
    with tangents as (
        select row_number() over (order by t) as n, ln(2 * t / (1 + t)) as slope, ln(2 / (1 + t)) as height
        from (select exp(spread * unnest('{-3, -0.8, 0.8, 3}'::float8[]))) as touching(t)
    ), corners as (
        select (a.height - b.height) / (b.slope - a.slope) as place, (b.slope - a.slope) / 2 as factor
        from tangents a join tangents b on b.n = a.n + 1
        union all  -- the mean of the outer tangents, since x is |x - 0|
        select 0, (min(slope) + max(slope)) / 2 from tangents
    )
    select array_agg(times(q, place)), array_agg(factor - error * abs(factor)),
           total * (select (min(height) + max(height)) / 2 from tangents) - 2e-7 * total * sum(abs(factor) * place) - 1e-30
    into s.knots, s.factors, s.constant from corners;
    -- Pinsker's inequality: the divergence is at least cityblock^2 / (2 * the sum of both vectors).
    radius := least(radius, 1e30) + 1e-12 * total;
    s.reach := (radius + sqrt(radius * radius + 4 * radius * total)) * (1 + 2 * error);
    s.lean := 0;
    return s;
end $$;

create or replace function cbidr_engine.sieve_for(distance text, q vector, radius float8) returns cbidr_engine.sieve
language plpgsql stable parallel safe as $$
declare
    function text := (distance_named(distance)).sieve;
    s sieve;
begin
    if function is not null then
        execute format('select * from cbidr_engine.%I($1, $2)', function) into s using q, radius;
    end if;
    return s;
end $$;

-- The select list that spreads the sieve `s` into columns, so that no row pays for taking it apart.
create or replace function cbidr_engine.sieve_columns(distance text, s text) returns text
language sql stable parallel safe
return format('(%s).*', s) || coalesce((
    select string_agg(format(', (%1$s).knots[%2$s] as knot%2$s, (%1$s).factors[%2$s] as factor%2$s', s, n), '')
    from generate_subscripts((cbidr_engine.sieve_for(distance, '[1]', 1)).knots, 1) n), '');

-- `id`, `v` and `bound` of those `rows` that may be within the radius. `ball` has q, radius and the sieve's columns.
create or replace function cbidr_engine.sieve_sql(distance text, rows text, ball text) returns text
language plpgsql stable parallel safe as $$
declare
    shape sieve := sieve_for(distance, '[1]', 1);
begin
    if shape.knots is null then
        return format('select * from (select id, v, %s as bound from %s offset ''0'') as measured where bound <= %s.radius',
                      distance_sql(distance, 'v', ball || '.q'), rows, ball);
    end if;
    return format($sql$
        select * from (
            select id, v, %2$s.constant %5$s %6$s as bound
            from (select id, v, v %3$s as u from %1$s where l1_distance(v, %2$s.q) %4$s <= %2$s.reach offset '0') as near
            offset '0') as bounded
        where bound <= %2$s.radius
        $sql$, rows, ball,
        case when shape.weights is not null then format('* %s.weights', ball) end,
        case when shape.lean <> 0 then format('- %1$s.lean * l2_distance(v, %1$s.q)', ball) end,
        (select string_agg(format(' + %1$s.factor%2$s * l1_distance(u, %1$s.knot%2$s)', ball, n), '')
         from generate_subscripts(shape.knots, 1) n),
        case when shape.zeros is not null then format('+ bit_count(binary_quantize(v) & %s.zeros)', ball) end);
end $$;
