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
        array_to_string(terms_sql(r.attributes, coded_columns(r.attributes)), ', '), (r.collection).source, (r.collection).key)
    into terms using r.attributes, attribute_names(r.attributes), ids;
    return terms;
end $$;

create or replace function cbidr.search(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    clinical jsonb default null, weights float8[] default null, exact boolean default true, k int default 10,
    descriptor text default null, distance text default null, among bigint[] default null, filter jsonb default null,
    group_by text default null, same_patient boolean default false)
returns setof cbidr.match
language plpgsql stable rows 10 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    r request := resolve(collection, like_id, like_upload, like_vector, coalesce(nullif(clinical, 'null'), '{}'), weights, k,
                         descriptor, distance, among, filter, group_by, same_patient);
    list shortlist := topsis_shortlist(r);
begin
    if list.image_spread is null then
        list := measure(r);
    end if;
    return query
    with top as (select * from best(list, topsis_costs(list.image, list.clinical, box_of(list, r.weights)), r.k)),
         explained as (select terms_of(r, array(select t.id from top t order by t.rank)) as terms offset 0)
    select t.rank, t.id, 0 - t.cost, case when r.vector is not null then list.image[t.n] end, list.clinical[t.n],
           explained.terms[t.rank], (r.descriptor).name, (r.descriptor).version, r.distance, r.weights
    from top t, explained order by t.rank;
end $$;
comment on function cbidr.search is 'The k cases most like the query, by TOPSIS over image and clinical distance.';

create or replace function cbidr.knn(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    exact boolean default true, k int default 10, descriptor text default null, distance text default null,
    among bigint[] default null, filter jsonb default null, group_by text default null, same_patient boolean default false)
returns setof cbidr.neighbour
language plpgsql stable rows 10 set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    r request := resolve(collection, like_id, like_upload, like_vector, null, null, k,
                         descriptor, distance, among, filter, group_by, same_patient);
    list shortlist := nearest_shortlist(r);
begin
    if list.ids is null then
        list := measure(r, case when selects(r) then selected(r, null) end);
    end if;
    return query select t.rank, t.id, t.cost from best(list, list.image, r.k) t order by t.rank;
end $$;
comment on function cbidr.knn is 'The k cases nearest to the query by image distance alone.';
