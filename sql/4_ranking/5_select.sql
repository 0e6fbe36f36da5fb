-- Combining the criteria, and picking the best k.

-- The k rows of lowest cost, one for each group. `n` is the row's place in the list. Ties go by id.
create or replace function cbidr_engine.best(list cbidr_engine.shortlist, costs float8[], k int)
returns table (rank int, id bigint, n int, cost float8)
language plpgsql stable parallel safe as $$
begin
    if list.groups is null then
        return query
        select (row_number() over (order by top.cost, top.id))::int, top.id, top.n::int, top.cost
        from (select * from (select unnest(list.ids), unnest(costs), generate_series(1, cardinality(costs))) as x(id, cost, n)
              order by x.cost, x.id limit k) top;
    else
        return query
        select (row_number() over (order by first.cost, first.id))::int, first.id, first.n::int, first.cost
        from (select distinct on (x.grouped, case when x.grouped is null then x.id end) *  -- a null groups with nothing
              from unnest(list.ids, costs, list.groups) with ordinality as x(id, cost, grouped, n)
              order by x.grouped, case when x.grouped is null then x.id end, x.cost, x.id) first
        order by 1 limit k;
    end if;
end $$;

-- The weighted, normalised box in which all alternatives lie.
create or replace function cbidr_engine.box_of(list cbidr_engine.shortlist, weights float8[]) returns cbidr_engine.score_box
language plpgsql immutable parallel safe as $$
declare
    image spread := list.image_spread;
    clinical spread := list.clinical_spread;
    a float8 := factor(weights[1], image.squares);
    b float8 := factor(weights[2], clinical.squares);
begin
    return row(a, image.low, a * (image.high - image.low), b, clinical.low, b * (clinical.high - clinical.low))::score_box;
end $$;

-- The scores, negated to serve as costs.
create or replace function cbidr_engine.topsis_costs(image float8[], clinical float8[], box cbidr_engine.score_box)
returns float8[]
language plpgsql immutable parallel safe as $$
declare
    a float8 := box.image_factor;
    b float8 := box.clinical_factor;
    x float8 := box.image_low;
    y float8 := box.clinical_low;
    u_range float8 := box.image_range;
    v_range float8 := box.clinical_range;
begin
    return array(
        select -closeness(to_best, to_worst)
        from (select sqrt(u * u + v * v), sqrt((u_range - u) * (u_range - u) + (v_range - v) * (v_range - v))
              from (select a * (unnest(image) - x), b * (unnest(clinical) - y) offset 0) as excess(u, v)
              offset 0) as gaps(to_best, to_worst));
end $$;
