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
language plpgsql stable set enable_nestloop = off set enable_mergejoin = off as $$  -- the planner takes each array for ten rows
declare
    slack float8 := p.slack;
    unit float8 := p.scale / (1 + 1e-3);
    low float8 := box.image_low;
    ids bigint[];
    image float8[];
    clinical float8[];
begin
    -- The inverse of `reach`. Outside the box, a nearer image would not score higher.
    select array_agg(x.id), array_agg(greatest((x.reach - slack) * unit, low)), array_agg(y.distance)
    into ids, image, clinical
    from (select unnest(profiles.ids), unnest(profiles.distances)) as y(profile, distance)
    join (select unnest(passed.ids), unnest(passed.profiles), unnest(passed.reaches)) as x(id, profile, reach) using (profile);
    return array(select id from (select unnest(ids), unnest(topsis_costs(image, clinical, box))) as x(id, cost)
                 where -cost >= score - 1e-7 order by cost);
end $$;

create or replace function cbidr_engine.joined(a cbidr_engine.sieved, b cbidr_engine.sieved) returns cbidr_engine.sieved
language sql immutable parallel safe
return row(a.ids || b.ids, a.profiles || b.profiles, a.reaches || b.reaches)::cbidr_engine.sieved;

-- Adds rows likely to be among the k best, from the nearest blocks and the nearest profiles, until more would not pay.
-- The list's least image distance is then likely, and not yet proved. Null if too few of such rows are selected.
create or replace function cbidr_engine.likely_best(
    r cbidr_engine.request, near cbidr_engine.probe, list cbidr_engine.shortlist, profiles cbidr_engine.profiles)
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    seeds int := least(2 * r.k::bigint + 16, 1e6);
    by_image float8 := r.weights[1] * r.weights[1];  -- the more the image counts, the more of the best are in near blocks
    blocks int := 4 + blocks_for(r, near.rows) * case when r.approximate then by_image else 1 end;
    sketches int := least((1 + 6 * by_image) * seeds * case when selects(r) then 4 else 1 end, 1e7);
    looked_at bigint := 5 * sqrt(near.rows) + 8 * seeds;
    likely sieved;
    guess shortlist;
    places int[];
    box score_box;
    listed int;
    score float8;
    radii float8[];
    work float8;
begin
    for round in 1..20 loop
        likely := likely_rows(near, blocks, sketches);
        guess.image_spread := merge(list.image_spread, row(0, likely.reaches[1] * near.scale, null));
        guess.clinical_spread := list.clinical_spread;
        box := box_of(guess, r.weights);
        listed := affordable(profiles.rows, looked_at);
        places := array(select best_places(near, profiles.ids[:listed], profiles.distances[:listed], box, sketches));
        list := extend(list, r, likely.ids[:4] || selected(r, hopeful(
            joined(likely, refine(near, places, 'infinity')), near, profiles, box, 0), seeds));
        box := box_of(list, r.weights);
        score := kth_score(list, r);
        if score is not null then
            radii := open_radii(box, score, profiles);
            work := case when r.approximate is not true then (cheapest_reading(near, profiles, radii, list, 0)).work end;
            -- A filter that bars the near profiles leaves a low score, and each row above it would have to be tested.
            if selects(r) and work > 2 * near.rows + 1e5 and (round > 1 or sketches > near.rows / 64) then
                return null;
            end if;
            exit when sketches > near.rows / 64 or case when r.approximate
                -- No row of a profile that was passed over can win, unless it is as near as those that were read.
                then (radii[listed + 1] > 1.05 * likely.reaches[cardinality(likely.reaches) * 3 / 4] * near.scale) is not true
                else work < near.rows / 3 + 100 * sketches end;
        elsif round > 1 or sketches > near.rows / 64 then
            return null;
        end if;
        sketches := least(sketches * 4, 1e7);
        blocks := least(greatest(blocks * 2, sketches / 20), 1e6);
        looked_at := looked_at * 4;
        seeds := least(seeds * 2, 1e6);
    end loop;
    return list;
end $$;

-- Extends a list that has a k-th score until it holds the nearest row and the k best selected rows.
-- Near profiles are few and have wide radii, so their rows are read. The rest share one narrow radius, and the
-- blocks' sieve with the nearest row. That row moves the radii, so the sieve may have to be widened.
-- Null where a scan would be quicker.
create or replace function cbidr_engine.proved_best(
    r cbidr_engine.request, near cbidr_engine.probe, list cbidr_engine.shortlist, profiles cbidr_engine.profiles)
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    seeds int := least(4 * r.k::bigint + 30, 1e6);
    sifted float8;
    passed sieved;
    box score_box;
    score float8;
    radii float8[];
    listed int;
    ids bigint[];
begin
    loop
        box := box_of(list, r.weights);
        score := kth_score(list, r);
        radii := open_radii(box, score, profiles);
        listed := (cheapest_reading(near, profiles, radii, list, sifted)).listed;
        exit when sifted >= greatest(radii[listed + 1], box.image_low);
        sifted := 1.002 * greatest(radii[listed + 1], box.image_low);
        passed := sift(near, sifted);
        if passed.ids is null then
            return null;
        end if;
        list := extend(list, r, passed.ids[:10]);
        list := extend(list, r, still_within(passed, near, (list.image_spread).low));
    end loop;

    passed := joined(passed, refine(near, places_by_profile(near, profiles.ids[:listed], radii[:listed]),
                                    reach(1, near.scale, near.slack, radii[1])));
    profiles.ids := profiles.ids[:cardinality(radii)];
    profiles.distances := profiles.distances[:cardinality(radii)];
    ids := hopeful(passed, near, profiles, box, score);
    if cardinality(ids) > 100 + 2 * seeds then  -- the best of them raise the score, and spare most of the others
        list := extend(list, r, selected(r, ids, seeds));
        ids := hopeful(passed, near, profiles, box, kth_score(list, r));
    end if;
    return extend(list, r, selected(r, ids));
end $$;

-- Extends `list` until it holds the k best selected rows, and the least image distance. Null if they are hard to find.
create or replace function cbidr_engine.best_rows(
    r cbidr_engine.request, near cbidr_engine.probe, list cbidr_engine.shortlist, profiles cbidr_engine.profiles)
returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    few bigint[] := case when is_narrow(r, near.rows) then few_selected(r, 4 * near.rows) end;
    best shortlist;
    nearest float8;
begin
    if few is not null then
        best := extend(list, r, few);
    elsif r.weights[1] > 0 and (box_of(list, r.weights)).clinical_range = 0 then  -- the nearest are the best
        best := extreme_rows(r, near, list);
    else
        best := likely_best(r, near, list, profiles);
        if best.ids is not null then
            return case when r.approximate then best else proved_best(r, near, best, profiles) end;
        end if;
        few := few_selected(r, 4 * near.rows);
        best := case when few is not null then extend(list, r, few) end;
    end if;
    if best.image_spread is null or not selects(r) then
        return best;
    end if;
    nearest := kth_distance(extreme_rows(bare(r), near, null), 1, 1);
    best.image_spread := merge(best.image_spread, row(0, nearest, nearest));
    return case when nearest is not null then best end;
end $$;

-- Of the rows in blocks. The order of the best hardly depends on it, so an approximate answer spends little here.
create or replace function cbidr_engine.farthest_distance(r cbidr_engine.request, far cbidr_engine.probe) returns float8
language plpgsql stable as $$
begin
    if r.approximate then
        return ((measure(bare(r), (likely_rows(far, 4, 8)).ids)).image_spread).high;
    end if;
    return kth_distance(extreme_rows(bare(r), far, null), -1, 1);
end $$;

-- For search. Null where the plain path must serve.
create or replace function cbidr_engine.topsis_shortlist(r cbidr_engine.request) returns cbidr_engine.shortlist
language plpgsql stable as $$
declare
    i indexes := usable_index(r);
    rest record;
    squares float8;
    near probe;
    farthest float8;
    profiles profiles;
    list shortlist;
begin
    if i.descriptor is null or wants_many(r, i.rows) or (r.vector is not null and r.distance <> 'euclidean')
            or i.coding <> coding_of(r.collection) then
        return null;
    end if;
    rest := exceptions(r);
    if r.vector is not null then
        squares := indexed_squares(i, r.vector, rest.hidden);
        near := near_probe(i, r.vector, rest.hidden);
        farthest := case when squares is not null and near.sign is not null then farthest_distance(r, far_probe(near)) end;
        if farthest is null then
            return null;
        end if;
    end if;
    profiles := profile_distances(r, rest.hidden);
    list := measure(r, rest.loose);
    list.image_spread := merge(list.image_spread, row(squares, coalesce(farthest, 0), coalesce(farthest, 0)));
    list.clinical_spread := merge(list.clinical_spread, profiles.spread);
    if r.vector is null then
        return extend(list, r, first_by_profile(r, profiles, rest.hidden, i.rows));
    end if;

    return best_rows(r, near, list, profiles);
end $$;
