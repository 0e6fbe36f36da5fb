-- The criteria's exact values. Over all rows this is the plain path; the index calls it with a few.

create or replace function cbidr_engine.selects(r cbidr_engine.request) returns boolean
language sql immutable parallel safe
return r.among is not null or r.filter is not null;

-- For a statement whose $2 is the filter's operands and whose $3 is `among`.
create or replace function cbidr_engine.selection_sql(r cbidr_engine.request) returns text
language sql stable parallel safe
return concat_ws(' and ', 'true', r.filter, case when r.among is not null then format('s.%I = any($3)', (r.collection).key) end);

-- Leaves out the query's row, $7, and its patient, $8.
create or replace function cbidr_engine.alternative_sql(r cbidr_engine.request, id text) returns text
language sql stable parallel safe
return id || ' is distinct from $7'
    || case when r.own_patient is null then '' else format(' and (%s) is distinct from $8', cbidr_engine.patient_sql(r.collection)) end;

-- The ids that pass `among` and `filter`: of `ids` in their order, or of the whole table.
create or replace function cbidr_engine.selected(r cbidr_engine.request, ids bigint[], at_most int default null)
returns bigint[]
language plpgsql stable as $$
declare
    c collection := r.collection;
    passing bigint[];
begin
    if ids is not null and not selects(r) then
        return coalesce(ids[:at_most], ids);
    end if;
    execute format(case when ids is null
        then 'select array(select s.%1$I::bigint from only %2$s s where %3$s limit $4)'
        else 'select array(select id from unnest($1) with ordinality as listed(id, n) '
             'where exists (select from only %2$s s where s.%1$I = listed.id and %3$s offset 0) order by n limit $4)' end,
        c.key, c.source, selection_sql(r))
    into passing using ids, r.operands, r.among, at_most;
    return passing;
end $$;

-- Of all alternatives, or of those in `ids`: the spreads, and the values of the selected ones.
create or replace function cbidr_engine.measure(r cbidr_engine.request, ids bigint[] default null)
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    c collection := r.collection;
    -- The sub-select hides the array from the planner, which would weigh each element.
    wanted text := case when ids is null then 'true' else 'id = any((select $5)::bigint[])' end;
    described text;
    list shortlist;
begin
    if r.all_stale or ids = '{}' then
        return list;
    end if;
    described := case when r.criteria is not null
        then format('select id, 1 - score as image from (%s) as fused where %s', fused_sql(r), wanted)
        when (r.descriptor).id is null
        then format('select %I as id, 0::float8 as image from only %s', c.key, c.source)
        -- OFFSET 0 turns each vector into a number before the join can copy it.
        else format('select id, %s as image from %s where %s and id <> all($6) offset 0',
                    case when r.vector is null then '0::float8' else distance_sql(r.distance, 'v', '$4') end,
                    store('vectors', (r.descriptor).id), wanted) end;
    execute format($sql$
        with alternatives as (
            select d.id::bigint, d.image, %s as clinical, %s as selected, %s as grouped
            from (%s) d %s
            where %s
            offset 0
        )
        select array_agg(id) filter (where selected), array_agg(image) filter (where selected),
               array_agg(clinical) filter (where selected), %s,
               row(sum(image * image), min(image), max(image))::spread,
               row(sum(clinical * clinical), min(clinical), max(clinical))::spread
        from alternatives
        $sql$,
        clinical_sql(r.attributes, coded_columns(r.attributes)), selection_sql(r), coalesce(r.group_by, 'null'),
        described,
        -- A few bare distances need nothing of the source, and a join takes long to plan.
        case when ids is null or r.attributes <> '[]' or selects(r) or num_nonnulls(r.group_by, r.own_patient) > 0
             then format('join only %s s on s.%I = d.id', c.source, c.key) end,
        alternative_sql(r, 'd.id'),
        case when r.group_by is null then 'null::text[]' else 'array_agg(grouped) filter (where selected)' end)
    into list using r.attributes, r.operands, r.among, r.vector, ids, r.stale, r.own_id, r.own_patient, r.criteria;
    return list;
end $$;

create or replace function cbidr_engine.merge(a cbidr_engine.spread, b cbidr_engine.spread) returns cbidr_engine.spread
language sql immutable parallel safe
return row(coalesce(a.squares, 0) + coalesce(b.squares, 0), least(a.low, b.low), greatest(a.high, b.high))::cbidr_engine.spread;

-- Adds the selected rows of `ids` that the list lacks. Its spreads stay.
create or replace function cbidr_engine.extend(list cbidr_engine.shortlist, r cbidr_engine.request, ids bigint[])
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    more shortlist := measure(r, array(select unnest(ids) except select unnest(list.ids)));
begin
    list.ids := list.ids || more.ids;
    list.image := list.image || more.image;
    list.clinical := list.clinical || more.clinical;
    list.groups := list.groups || more.groups;
    return list;
end $$;
