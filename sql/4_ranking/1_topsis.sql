-- TOPSIS (Hwang and Yoon, 1981), with vector normalisation.

create or replace function cbidr_engine.scaled_weights(weights float8[], criteria int) returns float8[]
language plpgsql immutable parallel safe as $$
declare
    total numeric := (select sum(w::numeric) from unnest(weights) w);
begin
    if cardinality(weights) <> criteria or array_ndims(weights) <> 1 or total = 0
            or exists (select from unnest(weights) w where (w >= 0 and w < 'infinity') is not true) then
        raise invalid_parameter_value using
            message = format('weights %s are not allowed', weights),
            hint = format('Give %s finite numbers, none negative and not all zero.', criteria);
    end if;
    -- Rounding keeps a tiny weight from underflowing, which is an error in PostgreSQL.
    return array(select round(w::numeric / total, 18)::float8 from unnest(weights) w);
end $$;

-- What a criterion's values are multiplied by. A column of zeros adds nothing.
create or replace function cbidr_engine.factor(weight float8, squares float8) returns float8
language sql immutable parallel safe
return case when squares > 0 then weight / sqrt(squares) else 0 end;

create or replace function cbidr_engine.closeness(to_best float8, to_worst float8) returns float8
language sql immutable parallel safe
return coalesce(to_worst / nullif(to_best + to_worst, 0), 1);

create or replace function cbidr.topsis(matrix float8[], weights float8[] default null, benefit boolean[] default null)
returns table (rank int, id int, score float8)
language plpgsql stable parallel safe set search_path from current as $$
declare
    criteria int := array_length(matrix, 2);
begin
    if cardinality(matrix) = 0 or matrix is null then
        return;
    elsif array_ndims(matrix) <> 2 or exists (select from unnest(matrix) x where (abs(x) < 'infinity') is not true) then
        raise invalid_parameter_value using
            message = format('%s is not a matrix of finite numbers', left(matrix::text, 200)),
            hint = 'Give a row for each alternative and a column for each criterion, such as {{1,2},{3,4}}.';
    elsif cardinality(benefit) <> criteria then
        raise invalid_parameter_value using
            message = format('benefit %s does not match the %s criteria', benefit, criteria),
            hint = 'Give true for each column where more is better, and false for each cost.';
    end if;
    weights := scaled_weights(coalesce(weights, array_fill(1, array[criteria])), criteria);
    benefit := array(select unnest(benefit));

    return query
    with cells as (
        select ((n - 1) / criteria + 1)::int as alternative, ((n - 1) % criteria + 1)::int as criterion, x,
               max(abs(x)) over (partition by (n - 1) % criteria) as largest
        from unnest(matrix) with ordinality as listed(x, n)
    ), costs as (  -- brought near 1, so that no square overflows or underflows
        select alternative, criterion, case when x = 0 then 0 when ln(abs(x)) - ln(largest) < -150 then 0
            when benefit[criterion] then -x / largest else x / largest end as x
        from cells
    ), weighted as (
        select alternative, criterion, x * factor(weights[criterion], sum(x * x) over (partition by criterion)) as p
        from costs
    ), gaps as (
        select alternative, p - min(p) over w as to_best, max(p) over w - p as to_worst
        from weighted window w as (partition by criterion)
    ), scored as (
        select alternative,
               closeness(sqrt(sum(to_best * to_best order by to_best)), sqrt(sum(to_worst * to_worst order by to_worst))) as closeness
        from gaps group by alternative
    )
    select (row_number() over (order by closeness desc, alternative))::int, alternative, closeness from scored order by 1;
end $$;
comment on function cbidr.topsis is
    'Ranks the rows of a matrix by TOPSIS closeness. id counts rows from 1; a criterion is a cost unless benefit says otherwise.';
