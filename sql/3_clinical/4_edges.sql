-- Bin edges for numbers and dates, fitted on the rows unless the user gave them.

create or replace function cbidr_engine.needs_edges(attribute jsonb) returns boolean
language sql immutable parallel safe
return attribute->>'kind' in ('number', 'date') and not attribute ? 'edges';

-- {"edges", "known"} from the rows that the caller sees. A value at an edge is in the bin above.
create or replace function cbidr_engine.fit_edges(source regclass, attribute jsonb) returns jsonb
language plpgsql stable as $$
declare
    bins int := coalesce((attribute->>'bins')::int, 5);
    -- The nudge makes each quantile the first value of the upper bin.
    shares float8[] := array(select i / bins::float8 + 1e-12 from generate_series(1, bins - 1) i);
    fitted jsonb;
begin
    execute format($sql$
        with known as materialized (
            select x from (select %s from only %s s) as numbers(x) where abs(x) < 'infinity'
        ), quantiles as (
            select 1 as choice, percentile_disc($1) within group (order by x) as cuts from known
            union all  -- for when a few values hold most of the rows
            select 2, percentile_disc($1) within group (order by x) from (select distinct x from known) as different
        ), edges as (
            select choice, array(select distinct cut from unnest(cuts) cut
                                 where cut > (select min(x) from known) order by 1) as edges
            from quantiles
        )
        select jsonb_build_object('edges', edges, 'known', (select count(*) from known))
        from edges order by cardinality(edges) desc, choice limit 1
        $sql$, number_sql(attribute, format('s.%I', attribute->>'name')), source)
    into fitted using shares;
    return fitted;
end $$;

-- The attributes with the edges in use.
create or replace function cbidr_engine.fitted(c cbidr_engine.collection, attributes jsonb) returns jsonb
language plpgsql stable parallel safe as $$
begin
    return (
        select coalesce(jsonb_agg(case when needs_edges(a) then a || jsonb_build_object('edges', coalesce((
            select m.parameters->'edges' from models m
            where m.collection = c.id and m.kind = 'edges' and m.attribute = (a->>'position')::int and m.in_use
        ), '[]')) else a end order by n), '[]')
        from jsonb_array_elements(attributes) with ordinality as listed(a, n));
end $$;

-- Stored edges would tell of hidden rows, so under a row policy they are fitted on the visible ones.
create or replace function cbidr_engine.fitted_for_caller(c cbidr_engine.collection, attributes jsonb) returns jsonb
language plpgsql stable as $$
begin
    if not row_security_active(c.source) then
        return fitted(c, attributes);
    end if;
    return (
        select coalesce(jsonb_agg(case when needs_edges(a) and has_column_privilege(c.source, a->>'name', 'select')
                                       then a || (fit_edges(c.source, a) - 'known') else a end order by n), '[]')
        from jsonb_array_elements(attributes) with ordinality as listed(a, n));
end $$;

-- Fits each attribute whose known values have doubled, and notes how soon that can happen again.
create or replace function cbidr_engine.refit_edges(c cbidr_engine.collection) returns void
language plpgsql as $$
declare
    a jsonb;
    at_fit bigint;
    known bigint;
    total bigint;
    soonest bigint := 1e15;
begin
    perform lock_collection(c.id);
    for a in select x from jsonb_array_elements(c.attributes) x where needs_edges(x) loop
        at_fit := coalesce((
            select (parameters->>'known')::bigint from models
            where collection = c.id and kind = 'edges' and attribute = (a->>'position')::int and in_use), 0);
        execute format('select count(*) filter (where abs(%s) < ''infinity''), count(*) from only %s s',
                       number_sql(a, format('s.%I', a->>'name')), c.source) into known, total;
        if known > 0 and known >= 2 * at_fit then
            perform use_model(add_model(c.id, 'edges', fit_edges(c.source, a), attribute => (a->>'position')::int));
            at_fit := known;
        end if;
        -- The floor keeps an empty column from causing a scan for every change.
        soonest := least(soonest, greatest(2 * at_fit - known, total / 100, 1));
    end loop;
    update collections set changes_until_refit = soonest where id = c.id;
end $$;
