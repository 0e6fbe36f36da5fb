-- A distance is a function and a row in `distances`. Those that SciPy has equal its, wherever it gives a number.

create or replace function cbidr_engine.euclidean(a vector, b vector) returns float8
language sql immutable parallel safe
return l2_distance(a, b);

create or replace function cbidr_engine.squared_euclidean(a vector, b vector) returns float8
language sql immutable parallel safe
return vector_l2_squared_distance(a, b);

create or replace function cbidr_engine.cityblock(a vector, b vector) returns float8
language sql immutable parallel safe
return l1_distance(a, b);

-- A vector of zeros has no direction, and counts as at a right angle to all.
create or replace function cbidr_engine.cosine(a vector, b vector) returns float8
language sql immutable parallel safe
return coalesce(nullif(cosine_distance(a, b), 'NaN'), 1);

-- pgvector has no negation. The floor makes equal vectors of zeros 0 apart, and opposite vectors finitely far.
create or replace function cbidr_engine.braycurtis(a vector, b vector) returns float8
language sql immutable parallel safe
return least(l1_distance(a, b) / greatest(l1_distance(a, b - b - b), 1e-100), 1e9);

create or replace function cbidr_engine.chebyshev(a vector, b vector) returns float8
language sql immutable strict parallel safe
return (select max(abs(gap)) from (select unnest((a - b)::real[])) as gaps(gap));

-- Two unnests in a select list are twice as quick as one in FROM.
create or replace function cbidr_engine.canberra(a vector, b vector) returns float8
language sql immutable strict parallel safe
return (select coalesce(sum(abs(x - y) / (abs(x) + abs(y))) filter (where x <> y), 0)
        from (select unnest(a::real[])::float8, unnest(b::real[])::float8) as pair(x, y));

-- The sum of a ln(a / m) + b ln(b / m), with m their mean. Unlike the symmetric Kullback-Leibler divergence, it allows zeros.
create or replace function cbidr_engine.jeffrey(a vector, b vector) returns float8
language sql immutable strict parallel safe
return (select greatest(sum(case when x = 0 then 0 else x * ln(2 * x / (x + y)) end
                          + case when y = 0 then 0 else y * ln(2 * y / (x + y)) end), 0)
        from (select unnest(a::real[])::float8, unnest(b::real[])::float8) as pair(x, y));

-- The share of components that differ.
create or replace function cbidr_engine.hamming(a vector, b vector) returns float8
language sql immutable strict parallel safe
return (select count(*) filter (where x <> y) / count(*)::float8 from (select unnest(a::real[]), unnest(b::real[])) as pair(x, y));

insert into cbidr_engine.distances (name, function, suits, metric, sieve)
select name, 'cbidr_engine.' || name, suits, metric, sieve
from (values
    ('euclidean', 'any', true, null),
    ('squared_euclidean', 'any', false, null),
    ('cityblock', 'any', true, null),
    ('cosine', 'any', false, null),
    ('braycurtis', 'any', false, null),
    ('chebyshev', 'any', true, 'chebyshev_sieve'),
    ('canberra', 'any', true, 'canberra_sieve'),
    ('jeffrey', 'nonnegative', false, 'jeffrey_sieve'),
    ('hamming', 'any', true, null)
) as distance(name, suits, metric, sieve)
on conflict (name) do update
set function = excluded.function, suits = excluded.suits, metric = excluded.metric, sieve = excluded.sieve, owner = null;

create or replace function cbidr_engine.distance_named(name text) returns cbidr_engine.distances
language plpgsql stable parallel safe as $$
declare
    known distances;
begin
    select * into known from distances d where d.name = distance_named.name;
    if not found then
        raise undefined_object using
            message = format('unknown distance "%s"', name),
            hint = (select format('The distances are %s.', string_agg(d.name, ', ' order by d.name)) from distances d);
    end if;
    return known;
end $$;

create or replace function cbidr_engine.has_negatives(v vector) returns boolean
language sql immutable parallel safe
return 0::real > any(v::real[]);

-- `holder` says where the negative values are.
create or replace function cbidr_engine.check_signs(distance text, negative boolean, holder text) returns void
language plpgsql stable parallel safe as $$
begin
    if negative and (distance_named(distance)).suits = 'nonnegative' then
        raise invalid_parameter_value using
            message = format('distance "%s" makes no sense for %s', distance, holder),
            hint = 'It compares amounts, which cannot be negative. Use euclidean, cityblock or canberra.';
    end if;
end $$;

create or replace function cbidr_engine.check_same_length(a int, b int) returns void
language plpgsql immutable parallel safe as $$
begin
    if a <> b then
        raise data_exception using
            message = format('cannot compare %s dimensions with %s', a, b),
            hint = 'Give two values of the same length.';
    end if;
end $$;

create or replace function cbidr.distance(name text, a vector, b vector) returns float8
language plpgsql stable strict parallel safe set search_path from current as $$
declare
    result float8;
begin
    perform check_same_length(vector_dims(a), vector_dims(b)),
            check_signs(name, has_negatives(a) or has_negatives(b), 'vectors with negative values');
    if not (is_measurable(a) and is_measurable(b)) then
        raise data_exception using
            message = format('a vector has length %s', ltrim(to_char(greatest(vector_norm(a), vector_norm(b)), '9.9EEEE'))),
            hint = 'Past a length of 1e18, distances overflow. Scale the vectors down.';
    end if;
    execute 'select ' || distance_sql(name, '$1', '$2') into result using a, b;
    return result;
end $$;
comment on function cbidr.distance(text, vector, vector) is 'The named distance between two vectors.';

create or replace function cbidr.distance(name text, a varbit, b varbit) returns float8
language plpgsql stable strict parallel safe set search_path from current as $$
begin
    if name <> 'hamming' then
        raise invalid_parameter_value using
            message = format('distance "%s" does not apply to bit strings', name),
            hint = 'Use hamming, or pass vectors.';
    end if;
    perform check_same_length(length(a), length(b));
    return bit_count(a # b);
end $$;
comment on function cbidr.distance(text, varbit, varbit) is 'The number of bits that differ.';

-- Without this, a call with two plain literals would be ambiguous.
create or replace function cbidr.distance(name text, a text, b text) returns float8
language sql stable strict parallel safe set search_path from current
return case when a ~ '^[01]+$' then cbidr.distance(name, a::varbit, b::varbit)
            else cbidr.distance(name, a::vector, b::vector) end;
comment on function cbidr.distance(text, text, text) is 'The same, for vectors or bit strings written as text.';
