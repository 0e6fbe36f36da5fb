-- The lesion that a mammogram's location descriptor was computed from.

-- Of several, the one that searches use. Null if the collection has none.
create or replace function cbidr_engine.location_descriptor(c cbidr_engine.collection) returns cbidr_engine.descriptors
language sql stable set search_path from current as $$
    select d from untrained_descriptors(c.id) d
    where 'overlap' = any(d.distances)
    order by (d.name = c.settings->>'descriptor' or c.settings->'criteria' @> jsonb_build_array(jsonb_build_object('descriptor', d.name)))
             is true desc, d.place
    limit 1
$$;

create or replace function cbidr.lesion(collection regclass, id bigint default null, upload bigint default null)
returns circle
language plpgsql stable set search_path from current as $$
declare
    r request;
    d descriptors;
    numbers real[];
begin
    r.collection := collection_of(collection);
    d := location_descriptor(r.collection);
    if id is not null and upload is not null then
        raise invalid_parameter_value using message = 'both a row and an upload are given', hint = 'Give id or upload.';
    elsif d.id is null then
        return null;
    end if;
    r := by_descriptor(r, d.name, null);
    if upload is not null then
        select x.v::real[] into numbers from upload_vectors x where x.upload = lesion.upload and x.descriptor = d.id;
    elsif not (r.all_stale or id = any(r.stale)) then
        numbers := stored_vector(d.id, id)::real[];
    end if;
    return circle(point(round(numbers[4]::numeric, 1), round(numbers[5]::numeric, 1)), round(numbers[6]::numeric, 1));
end $$;
comment on function cbidr.lesion is
    'The circle that a row or an upload is located by, in pixels of the upright image. Null if it has none, or none yet.';
