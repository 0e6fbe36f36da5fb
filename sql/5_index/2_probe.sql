-- Whether the index can serve a request, and the query made ready for it.

-- The length that all rows in blocks have, to a thousandth; a network's have unit length. Cosine then follows Euclidean distance.
create or replace function cbidr_engine.common_length(descriptor int) returns float8
language plpgsql stable as $$
begin
    return (select longest from indexes i where i.descriptor = $1 and shortest >= 0.999 * longest and longest between 1e-9 and 1e9);
end $$;

-- The query as the index takes it: for cosine, at the rows' length.
create or replace function cbidr_engine.probed(r cbidr_engine.request) returns vector
language plpgsql stable as $$
declare
    length float8;
begin
    if r.distance <> 'cosine' then
        return r.vector;
    end if;
    length := common_length((r.descriptor).id);
    return array(select round(1e9 * unnest(l2_normalize(r.vector)::real[])) / 1e9 * length);
end $$;

-- The Euclidean radius that holds every row within `radius` by the request's distance. Null where that would hold too many.
create or replace function cbidr_engine.euclidean_radius(r cbidr_engine.request, radius float8) returns float8
language plpgsql stable as $$
declare
    size int := (r.descriptor).dimensions;
begin
    if r.distance = 'euclidean' then
        return radius;
    end if;
    return case
        when r.distance = 'squared_euclidean' then sqrt(radius)
        when r.distance = 'chebyshev' and size <= 32 then radius * sqrt(size)
        when r.distance = 'cosine' and vector_norm(r.vector) between 1e-9 and 1e9
            then common_length((r.descriptor).id) * sqrt(2 * radius + 3e-5) end;
end $$;

create or replace function cbidr_engine.usable_index(r cbidr_engine.request) returns cbidr_engine.indexes
language plpgsql stable as $$
declare
    i indexes;
begin
    if r.all_stale or r.criteria is not null or (r.vector is not null and euclidean_radius(r, 1) is null) then
        return null;
    end if;
    select * into i from indexes where descriptor = (r.descriptor).id;
    -- With a long log, a plain scan is quicker.
    if not found or cardinality(r.changed) > i.rows / 2 or i.rows = 0 or not may_use_index(i.descriptor) then
        return null;
    end if;
    return i;
end $$;

-- The rows in blocks that are among `wanted`, or are the patient's.
create or replace function cbidr_engine.slots_of(descriptor int, wanted bigint[], patient text, out ids bigint[], out profiles int[])
language plpgsql stable as $$
begin
    if wanted = '{}' and patient is null then
        return;
    elsif is_gated(descriptor) then
        select * into ids, profiles from slots_of_gate(descriptor, wanted, patient);
    else
        execute format('select array_agg(id), array_agg(profile) from %s where %s or patient = $2', store('slots', descriptor), wanted_sql('$1'))
        into ids, profiles using wanted, patient;
    end if;
end $$;

-- `hidden`: rows in blocks that have changed, or are the query's own. `loose`: rows to be read in full.
create or replace function cbidr_engine.exceptions(r cbidr_engine.request, out hidden bigint[], out loose bigint[])
language plpgsql stable as $$
begin
    hidden := coalesce((slots_of((r.descriptor).id, array_remove(r.changed || r.own_id, null), r.own_patient)).ids, '{}');
    execute format('select array(select id from %s union select unnest($1))', store('tail', (r.descriptor).id)) into loose using r.changed;
end $$;

-- The first `size` - 1 coordinates and the length of the rest; `doubt` bounds the error of that length.
create or replace function cbidr_engine.sketch(
    coordinates vector, squared_length float8, size int, out sketch halfvec, out doubt float8)
language plpgsql immutable parallel safe as $$
declare
    head vector := subvector(coordinates, 1, size - 1);
    rest float8 := squared_length - vector_norm(head) ^ 2;
    rounding float8 := 1e-5 * squared_length;
begin
    sketch := (head || array[sqrt(greatest(rest, 0))]::vector)::halfvec;
    doubt := sqrt(greatest(rest, 0) + rounding) - sqrt(greatest(rest - rounding, 0));
end $$;

-- For the near side. Null for a query too far out for the sketches.
create or replace function cbidr_engine.near_probe(i cbidr_engine.indexes, query vector, hidden bigint[])
returns cbidr_engine.probe
language plpgsql stable as $$
declare
    shape record := index_shape();
    unit float8 := (select (parameters->>'scale')::float8 from models where id = i.model);
    centred vector := query - (model_array(i.model, 'centre'))[1];
    length float8 := vector_norm(centred) / unit;
    anchors vector[] := model_array(i.model, 'anchors');
    listed float8[];
    coordinates vector;
    coarse record;
    fine record;
    shares real[] := array_fill(0, array[shape.anchors]);
    miss vector := array_fill(0, array[shape.coarse]);
    chosen int;
    near probe;
begin
    if length > 1000 or length < 1e-15 / unit then
        return null;
    end if;
    -- Tiny coordinates are dropped, since an underflow is an error.
    execute format('select array(select round(inner_product(axis, $1) / $2 * 1e9) / 1e9 from %s order by n)', store('axes', i.descriptor))
    into listed using centred, unit;
    if listed = '{}' then  -- attach has made the tables anew since this snapshot was taken
        return null;
    end if;
    coordinates := listed::vector || array_fill(0, array[shape.fine])::vector;
    coarse := sketch(coordinates, length ^ 2, shape.coarse);
    fine := sketch(coordinates, length ^ 2, shape.fine);

    -- Greedily, four anchors whose mean is close to the query.
    for step in 1..4 loop
        miss := miss + coarse.sketch::vector;
        if step = 1 then
            near.cells := array(select n from (select unnest(anchors), generate_series(1, shape.anchors)) as x(anchor, n)
                                order by l2_distance(anchor, miss));
        end if;
        chosen := case step when 1 then near.cells[1] else (
            select n from (select unnest(anchors), generate_series(1, shape.anchors)) as x(anchor, n)
            order by l2_distance(anchor, miss) limit 1) end;
        miss := miss - anchors[chosen];
        shares[chosen] := shares[chosen] + 0.25;
    end loop;
    miss := miss * array_fill(0.25::real, array[shape.coarse])::vector;

    near.descriptor := i.descriptor;
    near.sign := 1;
    near.coarse := coarse.sketch;
    near.fine := fine.sketch;
    near.blend := (shares::vector || miss)::halfvec;
    near.miss := vector_norm(miss) + 1e-3;
    near.scale := unit;
    -- Both sketches are rounded to 11 bits, and the residual lengths lose digits to cancellation.
    near.slack := 1.4e-3 * length + greatest(coarse.doubt, fine.doubt) + 1e-5;
    near.hidden := hidden;
    near.rows := i.rows;
    return near;
end $$;

create or replace function cbidr_engine.last_negated(v halfvec) returns halfvec
language sql immutable parallel safe
return subvector(v, 1, vector_dims(v) - 1) || ('[0]'::halfvec - subvector(v, vector_dims(v), 1));

create or replace function cbidr_engine.far_probe(p cbidr_engine.probe) returns cbidr_engine.probe
language plpgsql immutable parallel safe as $$
begin
    p.sign := -1;
    p.coarse := last_negated(p.coarse);
    p.fine := last_negated(p.fine);
    p.blend := last_negated(p.blend);
    p.cells := array(select cell from unnest(p.cells) with ordinality as listed(cell, n) order by n desc);
    return p;
end $$;

-- The signed sketch distance that no row at `distance`, or on the probe's side of it, can exceed.
create or replace function cbidr_engine.reach(sign int, scale float8, slack float8, distance float8) returns float8
language sql immutable parallel safe
return distance / scale * (sign + 1e-3) + slack;
