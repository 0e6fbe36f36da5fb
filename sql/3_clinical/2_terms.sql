-- Each attribute's term of the clinical distance. A stored NULL gives NULL here, and one half in terms_sql.

create or replace function cbidr_engine.binned_term(stored float8, query float8, steps float8) returns float8
language sql immutable parallel safe
return abs(stored - query) / steps;

-- A value outside the order is simply another category.
create or replace function cbidr_engine.ordered_term(stored text, query text, levels text[]) returns float8
language sql immutable parallel safe
return case when stored = query then 0 when stored <> query then coalesce(
    cbidr_engine.binned_term(array_position(levels, stored), array_position(levels, query), cardinality(levels) - 1), 1) end;

create or replace function cbidr_engine.jaccard_term(stored text[], query text[]) returns float8
language sql immutable strict parallel safe
return (
    select coalesce(1 - shared / nullif(cardinality(stored) + cardinality(query) - shared, 0), 0)
    from (select count(*)::float8 from unnest(stored) item where item = any(query)) as counted(shared));

-- The unweighted terms for the coded values `stored`, or for the source row `s`, in a statement whose $1 is `attributes`.
create or replace function cbidr_engine.terms_sql(attributes jsonb, stored text[] default null) returns text[]
language plpgsql stable parallel safe as $$
declare
    coded text[] := coalesce(stored, coded_columns(attributes));
begin
    return array(
        select format('coalesce(' || case
            -- Coding a whole number as text would cost more than all the rest.
            when stored is null and a->>'kind' = 'category' and a->>'base' in ('int2', 'int4', 'int8') and pg_input_is_valid(a->>'value', 'int8')
                then '(s.%3$I <> (%2$s->>''value'')::int8)::int'
            when a->>'kind' = 'category' then '(%1$s <> (%2$s->>''value''))::int'
            when a->>'kind' = 'ordered' then 'ordered_term(%1$s, %2$s->>''value'', members(%2$s->''order''))'
            when a->>'kind' = 'set' then 'jaccard_term(%1$s, members(%2$s->''value''))'
            when a->>'kind' = 'bits' then 'bit_count(%1$s # (%2$s->>''value'')::varbit)'
            when a->'edges'->0 is null then '(%1$s <> (%2$s->>''value'')::float8)::int'
            else 'binned_term(%1$s, (%2$s->>''value'')::float8, jsonb_array_length(%2$s->''edges''))'
            end || ', 0.5::float8)', coded[n], format('$1->%s', n - 1), a->>'name')
        from jsonb_array_elements(attributes) with ordinality as listed(a, n));
end $$;

create or replace function cbidr_engine.clinical_sql(attributes jsonb, stored text[] default null) returns text
language plpgsql stable parallel safe as $$
begin
    return coalesce((
        select string_agg(term || case when attributes->(n::int - 1) ? 'factor'
                                       then format(' * ($1->%s->>''factor'')::float8', n - 1) else '' end, ' + ' order by n)
        from unnest(terms_sql(attributes, stored)) with ordinality as listed(term, n)), '0::float8');
end $$;
