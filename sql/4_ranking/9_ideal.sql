-- The two corners between which search scores a case.

create or replace function cbidr.ideal(
    collection regclass, like_id bigint default null, like_upload bigint default null, like_vector vector default null,
    clinical jsonb default null, descriptor text default null, distance text default null, same_patient boolean default false,
    relevant bigint[] default null, irrelevant bigint[] default null,
    out best_image float8, out best_clinical float8, out worst_image float8, out worst_clinical float8)
language plpgsql stable set search_path from current set jit = off set plan_cache_mode = force_generic_plan as $$
declare
    -- The corners are those of all alternatives, so no row need be selected.
    r request := resolve(collection, subject(like_id, like_upload, like_vector, relevant, irrelevant),
                         coalesce(nullif(clinical, 'null'), '{}'), null, 1, descriptor, distance, '{}', null, null, same_patient);
    list shortlist := topsis_shortlist(r);
begin
    if list.image_spread is null or not nodes_unchanged(r.descriptor) then
        list := measure(r);
    end if;
    if r.vector is not null then
        best_image := (list.image_spread).low;
        worst_image := (list.image_spread).high;
    end if;
    best_clinical := (list.clinical_spread).low;
    worst_clinical := (list.clinical_spread).high;
end $$;
comment on function cbidr.ideal is
    'The ideal and the worst point of a search: the least and the greatest of each distance over all alternatives.';
