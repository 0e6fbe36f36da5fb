-- The criteria's exact values. Over all rows this is the plain path; the index calls it with a few.

create or replace function cbidr_engine.selects(r cbidr_engine.request) returns boolean
language sql immutable parallel safe
return r.among is not null or r.filter is not null;

-- For a statement whose $2 is the filter's operands and whose $3 is `among`.
-- For a `few` rows, a binary search of `among` is quicker than hashing it.
create or replace function cbidr_engine.selection_sql(r cbidr_engine.request, few boolean default false) returns text
language sql stable parallel safe
return concat_ws(' and ', 'true', r.filter, case when r.among is not null then format(
    case when few then '($3[width_bucket(s.%1$I::bigint, $3)] = s.%1$I) is true' else 's.%I = any($3)' end, (r.collection).key) end);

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
    elsif ids is null and r.filter is null and r.among is not null then
        return coalesce(r.among[:at_most], r.among);
    end if;
    execute format(case when ids is null
        then 'select array(select s.%1$I::bigint from only %2$s s where %3$s limit $4)'
        else 'select array(select id from unnest($1) with ordinality as listed(id, n) '
             'where exists (select from only %2$s s where s.%1$I = listed.id and %3$s offset 0) order by n limit $4)' end,
        c.key, c.source, selection_sql(r, few => ids is not null))
    into passing using ids, r.operands, r.among, at_most;
    return passing;
end $$;

-- As `alternatives_sql`, for the rows in $5 and one descriptor. A lateral lookup is quicker to plan than a join.
create or replace function cbidr_engine.listed_alternatives_sql(r cbidr_engine.request) returns text
language plpgsql stable as $$
declare
    described text := format('select id, distance as image from %s as stored offset 0',
                             distances_sql((r.descriptor).id, r.distance, case when r.vector is not null then '$4' end, '$5', '$6'));
begin
    if r.attributes = '[]' and not selects(r) and num_nonnulls(r.group_by, r.own_patient) = 0 then
        return format('select id, image, 0::float8 as clinical, true as selected from (%s) d where %s', described, alternative_sql(r, 'id'));
    end if;
    return format('select d.id, d.image, live.* from (%s) d, lateral ('
                  'select %s as clinical, %s as selected, %s as grouped from only %s s where s.%I = d.id and %s offset 0) live',
                  described, clinical_sql(r.attributes), selection_sql(r, few => true), coalesce(r.group_by, 'null'),
                  (r.collection).source, (r.collection).key, alternative_sql(r, 'd.id'));
end $$;

-- Of all alternatives, or of those in `ids`: the spreads, and the values of the selected ones.
create or replace function cbidr_engine.measure(r cbidr_engine.request, ids bigint[] default null)
returns cbidr_engine.shortlist
language plpgsql stable set parallel_setup_cost = 400 as $$
declare
    list shortlist;
begin
    if r.all_stale or ids = '{}' then
        return list;
    end if;
    execute format($sql$
        select array_agg(id) filter (where selected), array_agg(image) filter (where selected),
               array_agg(clinical) filter (where selected), %s,
               row(sum(image * image), min(image), max(image))::spread,
               row(sum(clinical * clinical), min(clinical), max(clinical))::spread
        from (%s) as alternatives
        $sql$,
        case when r.group_by is null then 'null::text[]' else 'array_agg(grouped) filter (where selected)' end,
        case when ids is null then alternatives_sql(r)
             when r.criteria is null and (r.descriptor).id is not null then listed_alternatives_sql(r)
             else format('select * from (%s) as every where id = any($5)', alternatives_sql(r)) end)
    into list using r.attributes, r.operands, r.among, r.vector, ids, r.stale, r.own_id, r.own_patient, r.criteria;
    return list;
end $$;

create or replace function cbidr_engine.merge(a cbidr_engine.spread, b cbidr_engine.spread) returns cbidr_engine.spread
language sql immutable parallel safe
return row(coalesce(a.squares, 0) + coalesce(b.squares, 0), least(a.low, b.low), greatest(a.high, b.high))::cbidr_engine.spread;

-- Adds the selected rows of `ids` that the list lacks. Its sums stay, and its extremes take in all of `ids`.
create or replace function cbidr_engine.extend(list cbidr_engine.shortlist, r cbidr_engine.request, ids bigint[])
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    more shortlist := measure(r, case when list.ids is null then coalesce(ids, '{}')
                                      else array(select unnest(ids) except select unnest(list.ids)) end);
begin
    list.ids := list.ids || more.ids;
    list.image := list.image || more.image;
    list.clinical := list.clinical || more.clinical;
    list.groups := list.groups || more.groups;
    list.image_spread := merge(list.image_spread, row(0, (more.image_spread).low, (more.image_spread).high));
    return list;
end $$;
