-- The public operators. STABLE gives each call one snapshot; compiling their statements would cost more than it saves.

create or replace function cbidr_engine.terms_of(r cbidr_engine.request, ids bigint[]) returns jsonb[]
language plpgsql stable as $$
declare
    terms jsonb[];
begin
    execute format(
        'select array(select (select (select coalesce(jsonb_object_agg(name, term), ''{}'') '
        '                             from unnest($2, array[%s]::float8[]) as listed(name, term)) '
        '                     from only %s s where s.%I = wanted.id) from unnest($3) as wanted(id))',
        array_to_string(terms_sql(r.attributes), ', '), (r.collection).source, (r.collection).key)
    into terms using r.attributes, attribute_names(r.attributes), ids;
    return terms;
end $$;

create or replace function cbidr_engine.descriptor_used(r cbidr_engine.request) returns text
language plpgsql immutable as $$
begin
    return case when r.criteria is null then (r.descriptor).name
                else (select string_agg(name, '+') from unnest(r.criteria) where weight is not null) end;
end $$;

create or replace function cbidr_engine.neighbours(r cbidr_engine.request, list cbidr_engine.shortlist, radius float8)
returns setof cbidr.neighbour
language plpgsql stable as $$
declare
    used text := descriptor_used(r);
begin
    return query select t.rank, t.id, t.cost, used, r.distance from best(list, list.image, r.k) t where t.cost <= radius order by t.rank;
end $$;

create or replace function cbidr_engine.checked_radius(radius float8) returns float8
language plpgsql immutable as $$
begin
    if (radius between 0 and 'infinity') is not true then
        raise invalid_parameter_value using
            message = format('the radius is %s', coalesce(radius::text, 'missing')),
            hint = 'Give a radius of 0 or more. cbidr.knn shows which distances are usual.';
    end if;
    return case when radius < 1e-100 then 0 else least(radius, 1e150) end;
end $$;

-- Those of `ids`, with their `distances`, that are more than `reach` from the row `centre`.
create or replace function cbidr_engine.beyond(
    r cbidr_engine.request, inout ids bigint[], inout distances float8[], centre bigint, reach float8)
language plpgsql stable as $$
begin
    execute format('select array_agg(id order by n), array_agg(distance order by n) '
                   'from unnest($1, $2) with ordinality as listed(id, distance, n) '
                   'where id in (select id from %s as stored where stored.distance > $4)',
                   distances_sql((r.descriptor).id, r.distance, '$3', '$1'))
    into ids, distances using ids, distances, vector_of_row(r, centre, true), reach;
end $$;

create or replace function cbidr.search(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    clinical jsonb default null, weights float8[] default null, exact boolean default true, k int default 10,
    descriptor text default null, distance text default null, among bigint[] default null, filter jsonb default null,
    group_by text default null, same_patient boolean default false,
    relevant bigint[] default null, irrelevant bigint[] default null)
returns setof cbidr.match
language plpgsql stable rows 10 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    r request := resolve(collection, subject(like_id, like_upload, like_vector, relevant, irrelevant),
                         coalesce(nullif(clinical, 'null'), '{}'), weights, k, descriptor, distance, among, filter, group_by, same_patient);
    list shortlist;
    used text := descriptor_used(r);
begin
    r.approximate := exact is false;
    list := topsis_shortlist(r);
    if list.image_spread is null or not nodes_unchanged(r.descriptor) then
        list := measure(r);
    end if;
    return query
    with top as (select * from best(list, topsis_costs(list.image, list.clinical, box_of(list, r.weights)), r.k)),
         explained as (select terms_of(r, array(select t.id from top t order by t.rank)) as terms offset 0)
    select t.rank, t.id, 0 - t.cost, case when r.vector is not null then list.image[t.n] end, list.clinical[t.n],
           explained.terms[t.rank], used, case when r.criteria is null then (r.descriptor).version end, r.distance, r.weights
    from top t, explained order by t.rank;
end $$;
comment on function cbidr.search is 'The k cases most like the query, by TOPSIS over image and clinical distance.';

create or replace function cbidr.knn(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    exact boolean default true, k int default 10, descriptor text default null, distance text default null,
    among bigint[] default null, filter jsonb default null, group_by text default null, same_patient boolean default false,
    relevant bigint[] default null, irrelevant bigint[] default null)
returns setof cbidr.neighbour
language plpgsql stable rows 10 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    r request := resolve(collection, subject(like_id, like_upload, like_vector, relevant, irrelevant), null, null, k,
                         descriptor, distance, among, filter, group_by, same_patient);
begin
    r.approximate := exact is false;
    return query select * from neighbours(r, nearest(r), 'infinity');
end $$;
comment on function cbidr.knn is 'The k cases nearest to the query by image distance alone.';

create or replace function cbidr.within(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    radius float8 default null, k int default null, descriptor text default null, distance text default null,
    among bigint[] default null, filter jsonb default null, group_by text default null, same_patient boolean default false,
    relevant bigint[] default null, irrelevant bigint[] default null)
returns setof cbidr.neighbour
language plpgsql stable rows 100 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    r request := resolve(collection, subject(like_id, like_upload, like_vector, relevant, irrelevant), null, null,
                         coalesce(k, 2147483647), descriptor, distance, among, filter, group_by, same_patient);
begin
    radius := checked_radius(radius);
    return query select * from neighbours(r, case when k <= 1000 then nearest(r) else measure(r, maybe_within(r, radius)) end, radius);
end $$;
comment on function cbidr.within is 'The cases at most radius from the query, the nearest first; with k, only that many.';

-- BRID (Santos et al., 2013): from the nearest on, a row is taken unless it is as near to one taken as that is to the query.
create or replace function cbidr.diverse(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    k int default 10, descriptor text default null, distance text default null,
    among bigint[] default null, filter jsonb default null, group_by text default null, same_patient boolean default false,
    relevant bigint[] default null, irrelevant bigint[] default null)
returns setof cbidr.neighbour
language plpgsql stable rows 10 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    r request := resolve(collection, subject(like_id, like_upload, like_vector, relevant, irrelevant), null, null, k,
                         descriptor, distance, among, filter, group_by, same_patient, single => true);
    wanted int := r.k;
    seen int := 0;
    ids bigint[];
    distances float8[];
    taken bigint[] := '{}';
    reaches float8[] := '{}';
begin
    r.k := least(8 * wanted::bigint, 2147483647);
    loop
        select array_agg(n.id order by n.rank), array_agg(n.distance order by n.rank) into ids, distances
        from neighbours(r, nearest(r), 'infinity') n where n.rank > seen;
        seen := seen + coalesce(cardinality(ids), 0);
        for n in 1..cardinality(taken) loop
            select * into ids, distances from beyond(r, ids, distances, taken[n], reaches[n]);
        end loop;
        while ids is not null and cardinality(taken) < wanted loop
            taken := taken || ids[1];
            reaches := reaches || distances[1];
            return next row(cardinality(taken), ids[1], distances[1], descriptor_used(r), r.distance)::cbidr.neighbour;
            select * into ids, distances from beyond(r, ids[2:], distances[2:], ids[1], distances[1]);
        end loop;
        exit when cardinality(taken) = wanted or seen < r.k;
        r.k := least(8 * r.k::bigint, 2147483647);
    end loop;
end $$;
comment on function cbidr.diverse is 'Up to k cases that are near the query and not near each other.';
