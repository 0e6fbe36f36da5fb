-- The rows that can be among the k best by TOPSIS.

-- For each clinical distance, the largest image distance that still scores `score`; null if none does.
-- Inside the box the score falls as either distance grows, and its level lines are circles of Apollonius.
create or replace function cbidr_engine.radii(box cbidr_engine.score_box, score float8, clinical float8[]) returns float8[]
language plpgsql immutable as $$
declare
    t float8 := greatest(score - 1e-7, 0);  -- ties must survive rounding
    a float8 := t * t - (1 - t) * (1 - t);
    b float8 := (1 - t) * (1 - t) * box.image_range;
begin
    return array(
        select case when c < 0 then null
                    when b = 0 or b * b + a * c <= 0 then 'infinity'
                    else box.image_low + c / (b + sqrt(b * b + a * c)) / box.image_factor end
        from (select (1 - t) * (1 - t) * (box.image_range * box.image_range + (box.clinical_range - v) * (box.clinical_range - v))
                     - t * t * v * v
              from (select box.clinical_factor * (unnest(clinical) - box.clinical_low)) as excess(v) offset 0) as constant(c));
end $$;

create or replace function cbidr_engine.transposed(box cbidr_engine.score_box) returns cbidr_engine.score_box
language sql immutable
return row(box.clinical_factor, box.clinical_low, box.clinical_range, box.image_factor, box.image_low, box.image_range)::cbidr_engine.score_box;

-- The places of these profiles' rows whose coarse sketch is within its profile's reach.
create or replace function cbidr_engine.places_by_profile(p cbidr_engine.probe, profiles int[], radii float8[], wanted int)
returns int[]
language plpgsql stable as $$
declare
    places int[];
begin
    execute format($sql$
        select array(
            select place from unnest($2, $3) as listed(id, radius),
                lateral (select place, l2_distance(coarse, $1) as reach from %s where profile = listed.id offset 0) as sketched
            where reach <= reach(1, $4, $5, radius) %s)
        $sql$, store('slots', p.descriptor), case when wanted is not null then 'order by reach limit $6' end)
    into places using p.coarse, profiles, radii, p.scale, p.slack, wanted;
    return places;
end $$;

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

create or replace function cbidr_engine.kth_score(list cbidr_engine.shortlist, r cbidr_engine.request) returns float8
language plpgsql stable as $$
begin
    return (select -cost from best(list, topsis_costs(list.image, list.clinical, box_of(list, r.weights)), r.k) where rank = r.k);
end $$;

-- The radius of each of the first profiles whose rows can still reach `score`; null without a score.
create or replace function cbidr_engine.open_radii(box cbidr_engine.score_box, score float8, profiles cbidr_engine.profiles)
returns float8[]
language plpgsql immutable strict as $$
declare
    farthest float8 := (radii(transposed(box), score, array[box.image_low]))[1];
begin
    return array_remove(radii(box, score, profiles.distances[:coalesce(width_bucket(farthest + 1e-9, profiles.distances), 0)]), null);
end $$;

-- The sieved rows that can reach `score`, by the best score that their bounds allow, the highest first.
create or replace function cbidr_engine.hopeful(
    passed cbidr_engine.sieved, p cbidr_engine.probe, profiles cbidr_engine.profiles, box cbidr_engine.score_box, score float8)
returns bigint[]
language plpgsql stable set enable_nestloop = off as $$  -- the planner takes each array for ten rows
declare
    ids bigint[];
    image float8[];
    clinical float8[];
begin
    -- The inverse of `reach`. Outside the box, a nearer image would not score higher.
    select array_agg(x.id), array_agg(greatest((x.reach - p.slack) * p.scale / (1 + 1e-3), box.image_low)), array_agg(y.distance)
    into ids, image, clinical
    from unnest(passed.ids, passed.profiles, passed.reaches) as x(id, profile, reach)
    join unnest(profiles.ids, profiles.distances) as y(profile, distance) using (profile);
    return array(select id from unnest(ids, topsis_costs(image, clinical, box)) as x(id, cost) where -cost >= score - 1e-7 order by cost);
end $$;

-- Extends `list`, whose spreads are final, until it holds the k best selected rows.
create or replace function cbidr_engine.best_rows(
    r cbidr_engine.request, near cbidr_engine.probe, list cbidr_engine.shortlist, profiles cbidr_engine.profiles, indexed bigint)
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    box score_box := box_of(list, r.weights);
    seeds int := least(3 * r.k::bigint + 10, 1e6);
    looked_at bigint := 1000 + 4 * seeds;
    by_profile bigint := greatest(indexed / 16, 2000);  -- rows worth reading that way; the blocks serve the rest
    score float8;
    radii float8[];
    listed int;
    places int[];
    passed sieved;
    ids bigint[];
begin
    -- Seeds from the nearest profiles and, unless those settle it, from the nearest blocks.
    for round in 1..20 loop
        listed := affordable(profiles.rows, looked_at);
        places := places_by_profile(near, profiles.ids[:listed], array_fill('infinity'::float8, array[listed]),
                                    case when not selects(r) then 2 * seeds end);
        list := extend(list, r, selected(r, (refine(near, places, 'infinity')).ids, seeds));
        score := kth_score(list, r);
        radii := open_radii(box, score, profiles);
        exit when cardinality(radii) = affordable(profiles.rows[:cardinality(radii)], by_profile);

        ids := case when round = 1 and score is null then few_selected(r, indexed) end;
        if ids is not null then
            return extend(list, r, ids);
        end if;
        passed := seeds_from_blocks(near, (looked_at / 60)::int);
        list := extend(list, r, selected(r, hopeful(passed, near, profiles, box, coalesce(score, 0)), seeds));
        score := kth_score(list, r);
        radii := open_radii(box, score, profiles);
        exit when score is not null;
        if looked_at > indexed / 32 then
            return extend(list, r, selected(r, null));
        end if;
        looked_at := looked_at * 6;
        seeds := seeds * 6;
    end loop;

    -- Near profiles are few and have wide radii: read their rows. The rest share one narrow radius: sieve the blocks.
    listed := affordable(profiles.rows[:cardinality(radii)], by_profile);
    places := '{}';
    if listed < cardinality(radii) then
        places := places_within(near, reach(1, near.scale, near.slack, radii[listed + 1]));
        listed := (select count(*) from unnest(radii[:listed]) radius where radius > radii[listed + 1]);
    end if;
    places := places || places_by_profile(near, profiles.ids[:listed], radii[:listed], null);
    passed := refine(near, places, reach(1, near.scale, near.slack, radii[1]));
    profiles.ids := profiles.ids[:cardinality(radii)];
    profiles.distances := profiles.distances[:cardinality(radii)];
    ids := hopeful(passed, near, profiles, box, score);
    if cardinality(ids) > 200 + 4 * seeds then  -- the best of them raise the score, and spare most of the others
        list := extend(list, r, selected(r, ids, 2 * seeds));
        ids := hopeful(passed, near, profiles, box, kth_score(list, r));
    end if;
    return extend(list, r, selected(r, ids));
end $$;

-- For search. Null where the plain path must serve.
create or replace function cbidr_engine.topsis_shortlist(r cbidr_engine.request) returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    i indexes := usable_index(r);
    rest record;
    sides record;
    squares float8;
    profiles profiles;
    nearest shortlist;
    farthest shortlist;
    list shortlist;
begin
    if i.descriptor is null or r.distance <> 'euclidean' or i.coding <> coding_of(r.collection) then
        return null;
    end if;
    rest := exceptions(r);
    squares := indexed_squares(i, r.vector, rest.hidden);
    sides := probes(i, r.vector, rest.hidden);
    if squares is null or (sides.near).sign is null then
        return null;
    end if;
    nearest := extreme_rows(bare(r), sides.near, null, i.rows);
    farthest := extreme_rows(bare(r), sides.far, null, i.rows);
    if nearest.ids is null or farthest.ids is null then
        return null;
    end if;
    profiles := profile_distances(r, rest.hidden);

    list := measure(r, rest.loose);
    list.image_spread := merge(list.image_spread, row(squares, kth_distance(nearest, 1, 1), kth_distance(farthest, -1, 1)));
    list.clinical_spread := merge(list.clinical_spread, profiles.spread);
    if cardinality(r.among) < 2000 then
        return extend(list, r, r.among);
    end if;
    return best_rows(r, sides.near, list, profiles, i.rows);
end $$;
