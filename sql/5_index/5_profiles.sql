-- Reading rows by their clinical profile, the nearest profiles first.

-- How many of the first profiles can be read one by one for the cost of `budget` rows.
create or replace function cbidr_engine.affordable(rows int[], budget bigint) returns int
language plpgsql immutable strict as $$
begin
    for n in 1..cardinality(rows) loop
        budget := budget - rows[n] - 10;  -- a descent of the index costs about ten rows
        if budget < 0 then
            return n - 1;
        end if;
    end loop;
    return cardinality(rows);
end $$;

-- How many of the first profiles to read one by one, so that this and sifting the blocks for the rest is the least `work`,
-- in rows. A sieve's work grows with its radius, from the nearest row's distance to the typical one; up to `sifted` it is done.
create or replace function cbidr_engine.cheapest_reading(
    p cbidr_engine.probe, profiles cbidr_engine.profiles, radii float8[], list cbidr_engine.shortlist, sifted float8,
    out listed int, out work float8)
language plpgsql stable as $$
declare
    low float8 := (list.image_spread).low;
    span float8 := greatest(sqrt((list.image_spread).squares / p.rows) - low, 1e-30);
    indexed float8 := p.rows;
begin
    select n, rows_before + case when radius <= sifted then 0 else indexed * (0.12 + 0.5 * z + 8 * z * z * z) end into listed, work
    from (select n, radius, sum(rows) over (order by n rows unbounded preceding) as rows_before,
                 round(1000 * least(radius - low, 1.2 * span) / span) / 1000 as z
          from (select generate_series(0, cardinality(radii)), greatest(unnest(radii), low),
                       unnest(-10 || profiles.rows[:cardinality(radii)]) + 10) as x(n, radius, rows)) as splits
    order by 2, 1 limit 1;
end $$;

-- The places of these profiles' rows whose coarse sketch is within its profile's radius.
create or replace function cbidr_engine.places_by_profile(p cbidr_engine.probe, profiles int[], radii float8[]) returns int[]
language plpgsql stable as $$
declare
    places int[] := '{}';
begin
    if is_gated(p.descriptor) then
        return places_by_profile_gate(p, profiles, radii);
    elsif profiles <> '{}' then
        execute pushed_down(p.descriptor, format($sql$
            select coalesce(array_agg(place), '{}') from unnest($2, $3) as listed(id, reach),
                lateral (select place from %s where profile = listed.id and l2_distance(coarse, $1) <= reach offset 0) as sketched
            $sql$, store('slots', p.descriptor)))
        into places using p.coarse, profiles, array(select reach(1, p.scale, p.slack, unnest(radii)));
    end if;
    return places;
end $$;

-- The `wanted` places of these profiles' rows whose coarse sketch puts them closest to the ideal.
create or replace function cbidr_engine.best_places(
    p cbidr_engine.probe, profiles int[], distances float8[], box cbidr_engine.score_box, wanted int)
returns setof int
language plpgsql stable as $$
begin
    if is_gated(p.descriptor) then
        return query select * from best_places_gate(p, profiles, distances, box, wanted);
        return;
    end if;
    return query execute pushed_down(p.descriptor, format($sql$
        select place from unnest($2, $3) as listed(id, v),
            lateral (select place, greatest($4 * l2_distance(coarse, $1) - $5, 1e-30) as u from %s where profile = listed.id offset 0) as sketched
        order by u * u + v * v limit $6
        $sql$, store('slots', p.descriptor)))
    using p.coarse, profiles, array(select box.clinical_factor * (unnest(distances) - box.clinical_low)),
        box.image_factor * p.scale, 0.8 * box.image_factor * box.image_low, wanted;
end $$;

-- The first `wanted` rows of these profiles, by clinical distance and id.
create or replace function cbidr_engine.rows_by_profile(descriptor int, profiles int[], distances float8[], hidden bigint[], wanted int)
returns setof bigint
language plpgsql stable as $$
begin
    if is_gated(descriptor) then
        return query select * from rows_by_profile_gate(descriptor, profiles, distances, hidden, wanted);
        return;
    end if;
    return query execute pushed_down(descriptor, format($sql$
        select id from unnest($1, $2) as listed(profile, distance),
            lateral (select id from %s x where x.profile = listed.profile offset 0) as members
        where id <> all($3) order by distance, id limit $4
        $sql$, store('slots', descriptor)))
    using profiles, distances, hidden, wanted;
end $$;

-- Ids among which are the k selected rows in blocks that are the nearest by clinical distance alone.
create or replace function cbidr_engine.first_by_profile(
    r cbidr_engine.request, profiles cbidr_engine.profiles, hidden bigint[], indexed bigint)
returns bigint[]
language plpgsql stable as $$
declare
    wanted bigint := r.k::bigint * case when selects(r) or r.group_by is not null then 20 else 1 end;
    listed int;
    list shortlist;
begin
    while wanted <= greatest(indexed / 32, 1000) and not is_narrow(r, indexed) loop
        -- Each profile has a row. Ties go by id, so all profiles as near as the last are read.
        listed := (select min(n) from (select n, sum(rows) over (order by n) from unnest(profiles.rows[:wanted]) with ordinality as x(rows, n))
                   as counted(n, rows) where rows >= wanted);
        listed := coalesce(width_bucket(profiles.distances[listed], profiles.distances), cardinality(profiles.ids));
        list := measure(r, array(
            select rows_by_profile((r.descriptor).id, profiles.ids[:listed], profiles.distances[:listed], hidden, wanted::int)));
        if kth_distance(list, 1, r.k) is not null then
            return list.ids;
        end if;
        wanted := wanted * 8;
    end loop;
    return selected(r, null);
end $$;
