-- Whether the index can serve a request, and the query made ready for it.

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
        -- A network's vectors have unit length.
        when r.distance = 'cosine' and (select module from extractors where name = (r.descriptor).extractor) = 'networks'
            then sqrt((1 - vector_norm(r.vector)) ^ 2 + 2 * vector_norm(r.vector) * (radius + 1e-5)) + 1e-5 end;
end $$;

create or replace function cbidr_engine.usable_index(r cbidr_engine.request) returns cbidr_engine.indexes
language plpgsql stable as $$
declare
    i indexes;
begin
    if r.vector is null or r.all_stale or euclidean_radius(r, 1) is null then
        return null;
    end if;
    select * into i from indexes where descriptor = (r.descriptor).id;
    -- With a long log, a plain scan is quicker.
    if not found or cardinality(r.changed) > i.rows / 2 or i.rows = 0 or not may_use_index(i.descriptor) then
        return null;
    end if;
    return i;
end $$;

-- `hidden`: rows in blocks that have changed, or are the query's own. `loose`: rows to be read in full.
create or replace function cbidr_engine.exceptions(r cbidr_engine.request, out hidden bigint[], out loose bigint[])
language plpgsql stable as $$
begin
    execute format(
        'select array(select id from %1$s where id = any((select $1)::bigint[]) union select id from %1$s where patient = $2),'
        '       array(select id from %2$s union select unnest($3))',
        store('slots', (r.descriptor).id), store('tail', (r.descriptor).id))
    into hidden, loose using r.changed || r.own_id, r.own_patient, r.changed;
end $$;

-- The first `size` - 1 coordinates and the length of the rest; `doubt` bounds the error of that length.
create or replace function cbidr_engine.sketch(
    coordinates real[], squared_length float8, size int, sign int, out sketch halfvec, out doubt float8)
language plpgsql immutable parallel safe as $$
declare
    head real[] := (coordinates || array_fill(0::real, array[size]))[:size - 1];
    rest float8 := squared_length - vector_norm(head::vector) ^ 2;
    rounding float8 := 1e-5 * squared_length;
begin
    sketch := (head::float8[] || sign * sqrt(greatest(rest, 0)))::halfvec;
    doubt := sqrt(greatest(rest, 0) + rounding) - sqrt(greatest(rest - rounding, 0));
end $$;

-- Both sides' probes, or none for a query too far out for the sketches.
create or replace function cbidr_engine.probes(
    i cbidr_engine.indexes, query vector, hidden bigint[], out near cbidr_engine.probe, out far cbidr_engine.probe)
language plpgsql stable as $$
declare
    shape record := index_shape();
    unit float8 := (select (parameters->>'scale')::float8 from models where id = i.model);
    centred vector := query - (model_array(i.model, 'centre'))[1];
    length float8 := vector_norm(centred) / unit;
    anchors vector[] := model_array(i.model, 'anchors');
    coordinates real[];
    coarse record;
    fine record;
    shares real[] := array_fill(0, array[shape.anchors]);
    miss vector;
    chosen int;
    quarter vector := array_fill(0.25, array[shape.coarse]);
    flip vector := array_fill(1, array[shape.coarse - 1]) || -1;
begin
    if length > 1000 or length < 1e-15 / unit then
        return;
    end if;
    -- Tiny coordinates are dropped, since an underflow is an error.
    execute format('select array(select round(inner_product(axis, $1) / $2 * 1e9) / 1e9 from %s order by n)', store('axes', i.descriptor))
    into coordinates using centred, unit;
    if coordinates = '{}' then  -- attach has made the tables anew since this snapshot was taken
        return;
    end if;
    coarse := sketch(coordinates, length ^ 2, shape.coarse, 1);
    fine := sketch(coordinates, length ^ 2, shape.fine, 1);

    -- Greedily, four anchors whose mean is close to the query.
    miss := array_fill(0, array[shape.coarse]);
    for step in 1..4 loop
        miss := miss + coarse.sketch::vector;
        select n into chosen from unnest(anchors) with ordinality as listed(anchor, n) order by l2_distance(anchor, miss) limit 1;
        miss := miss - anchors[chosen];
        shares[chosen] := shares[chosen] + 0.25;
    end loop;
    miss := miss * quarter;

    near.descriptor := i.descriptor;
    near.hidden := hidden;
    near.scale := unit;
    near.miss := vector_norm(miss) + 1e-3;
    -- Both sketches are rounded to 11 bits, and the residual lengths lose digits to cancellation.
    near.slack := 1.4e-3 * length + greatest(coarse.doubt, fine.doubt) + 1e-5;
    far := near;
    near.sign := 1;
    near.coarse := coarse.sketch;
    near.fine := fine.sketch;
    near.blend := (shares::vector || miss)::halfvec;
    far.sign := -1;
    far.coarse := (sketch(coordinates, length ^ 2, shape.coarse, -1)).sketch;
    far.fine := (sketch(coordinates, length ^ 2, shape.fine, -1)).sketch;
    far.blend := (shares::vector || miss * flip)::halfvec;
end $$;

-- The signed sketch distance that no row at `distance`, or on the probe's side of it, can exceed.
create or replace function cbidr_engine.reach(sign int, scale float8, slack float8, distance float8) returns float8
language sql immutable parallel safe
return distance / scale * (sign + 1e-3) + slack;
