-- A distance is a function here and a row in `distances`.

create or replace function cbidr_engine.euclidean(a vector, b vector) returns float8
language sql immutable parallel safe
return l2_distance(a, b);

-- The share of components that differ, as SciPy defines it.
create or replace function cbidr_engine.hamming(a vector, b vector) returns float8
language sql immutable strict parallel safe
return (select count(*) filter (where x <> y) / count(*)::float8 from unnest(a::real[], b::real[]) as pair(x, y));

insert into cbidr_engine.distances (name, function)
values ('euclidean', 'euclidean'), ('hamming', 'hamming')
on conflict (name) do update set function = excluded.function;

create or replace function cbidr_engine.distance_function(distance text) returns text
language plpgsql stable parallel safe as $$
declare
    function_name text := (select d.function from distances d where d.name = distance);
begin
    if function_name is null then
        raise undefined_object using
            message = format('unknown distance "%s"', distance),
            hint = (select format('The distances are %s.', string_agg(d.name, ', ' order by d.name)) from distances d);
    end if;
    return format('cbidr_engine.%I', function_name);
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
    perform check_same_length(vector_dims(a), vector_dims(b));
    execute format('select %s($1, $2)', distance_function(name)) into result using a, b;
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
