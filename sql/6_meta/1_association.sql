-- Associating each class with a perceptual parameter: Algorithm 1 of Bedo et al. (2016).

-- Each descriptor with its own distances, the configured ones, and those that the table's owner added.
-- A trained one takes no part: its own rows would all be hits.
create or replace function cbidr_engine.parameters(collection int) returns table (descriptor int, name text, distance text)
language sql stable set search_path from current as $$
    select d.id, d.name, x.name
    from collections c join pg_class t on t.oid = c.source, untrained_descriptors(c.id) d, distances x
    where c.id = $1 and case
        when x.name = any(d.distances) or c.configured->'distances' ? x.name or x.owner = pg_get_userbyid(t.relowner) then suits(d, x) end
    order by d.place, array_position(d.distances, x.name), x.name
$$;

create or replace function cbidr_engine.is_arriving(collection int) returns boolean
language plpgsql stable as $$
declare
    arriving boolean;
begin
    execute format('select exists (select from %s)', store('pending', collection)) into arriving;
    return arriving or exists (select from descriptors d where d.collection = $1 and not d.queued);
end $$;

create or replace function cbidr_engine.unmeasured(collection int) returns table (descriptor int, distance text)
language sql stable set search_path from current as $$
    select p.descriptor, p.distance from meta_learners m, parameters(m.collection) p
    where m.collection = $1 and m.sample <> '{}' and not is_arriving($1) and not exists (
        select from hit_ratios h where (h.collection, h.descriptor, h.distance, h.round) = ($1, p.descriptor, p.distance, m.round))
$$;

-- Called with each batch of the change log.
create or replace function cbidr_engine.note_changes(collection int, ids bigint[], changes text[]) returns void
language plpgsql as $$
declare
    touched bigint[] := array(select id from unnest(ids, changes) as entry(id, change) where change <> 'details');
begin
    if 'all' = any(changes) then
        perform reset_meta_learner(collection);
    elsif ids <> '{}' then  -- a change of details may be one of patient
        update meta_learners m
        set changes = m.changes + cardinality(ids),
            digest = case when not exists (select unnest(m.sample) intersect select unnest(touched)) then m.digest end
        where m.collection = $1;
        update learned l set stale = true where l.collection = $1 and l.id = any((select touched)::bigint[]);
    end if;
end $$;

create or replace function cbidr_engine.reset_meta_learner(collection int) returns void
language sql set search_path from current as $$
    delete from meta_learners m where m.collection = $1;
    delete from models m where m.collection = $1 and m.kind = 'elm';
$$;

-- Another label voids all that was learned. Another patient column voids the hit ratios.
create or replace function cbidr_engine.follow_attach() returns trigger
language plpgsql security definer set search_path = pg_catalog, cbidr_engine, pg_temp as $$
begin
    if new.label_revision <> old.label_revision then
        perform reset_meta_learner(new.id);
    elsif new.coding_revision <> old.coding_revision then
        update meta_learners set associate_at = 0 where collection = new.id;
    end if;
    return null;
end $$;

create or replace trigger follow_attach after update of label_revision, coding_revision on cbidr_engine.collections
for each row execute function cbidr_engine.follow_attach();

-- Makes the collection's state if need be, and tells whether a new round is due.
create or replace function cbidr_engine.open_meta_learner(collection int) returns boolean
language sql set search_path from current as $$
    select lock_collection($1);
    insert into meta_learners (collection) values ($1) on conflict do nothing;
    select changes >= associate_at and not is_arriving($1) from meta_learners m where m.collection = $1;
$$;

-- An empty sample means too few labels. With the same digest as before, the hit ratios still hold.
create or replace function cbidr_engine.start_round(collection int, sample bigint[], digest text) returns void
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_for_worker(collection);
    rest bigint;
begin
    -- A tenth of the labels may change before the next round; unlabelled rows count for a little.
    execute format('select greatest(count(%I) / 10, count(*) / 1000, 1) from only %s', c.label, c.source) into rest;
    if is_arriving(collection) then  -- some of the sample may lack their vectors, so this round will not do
        rest := 0;
        digest := null;
    end if;
    update meta_learners m
    set associate_at = m.changes + rest, round = m.round + (m.digest is distinct from $3)::int, sample = $2, digest = $3
    where m.collection = $1;
    if sample = '{}' then
        delete from hit_ratios h where h.collection = $1;
    end if;
end $$;

-- For each class: how many of its rows were asked, and how many have a nearest row, of another patient, in that class.
create or replace function cbidr_engine.count_hits(collection int, descriptor int, distance text)
returns table (label text, queries int, hits int)
language plpgsql stable set search_path from current set work_mem = '64MB' as $$
declare
    c cbidr_engine.collection := collection_for_worker(collection);
    known distances := distance_named(distance);
    others text := '(select * from cases where patient <> ball.patient) as others';
    balls text := 'asked';
begin
    if known.sieve is not null then  -- the nearest few by cityblock give each query a radius
        balls := format($sql$(
            select *, %s from (
                select *, sieve_for($3, q, radius) as s from (
                    select *, (select min(%s) from (select v from %s order by l1_distance(v, q) limit 3) as seeds) as radius
                    from asked ball offset 0) as seeded
                offset 0) as sieved
            offset 0)$sql$, sieve_columns(distance, 's'), distance_sql(distance, 'v', 'q'), others);
        others := format('(%s) as passed', sieve_sql(distance, others, 'ball'));
    end if;
    return query execute format($sql$
        with cases as materialized (
            -- subvector copies a long vector out of TOAST once, and not for every pair
            select x.id, subvector(x.v, 1, 16000) as v, %1$s as label,
                   dense_rank() over (order by %2$s, case when %2$s is null then x.id end) as patient
            from %3$s x join only %4$s s on s.%5$I = x.id where %1$s is not null
        ), asked as (
            select v as q, label, patient from cases order by hashint8(id) limit $2
        ), answered as (
            select label, (select id from %6$s order by %7$s, id limit 1) as id from %8$s as ball offset 0
        )
        select answered.label, count(*)::int, count(*) filter (where cases.label = answered.label)::int
        from answered join cases using (id) group by 1
        $sql$, label_sql(c), patient_sql(c), vectors_sql(descriptor, '$1'), c.source, c.key,
        others, distance_sql(distance, 'v', 'ball.q'), balls)
    using (select sample from meta_learners m where m.collection = $1),
          case when known.owner is not null or distance = 'hamming' then 300 end, distance;  -- those are slow
end $$;

-- A parameter that fails, as a user's function can, is noted and holds nothing up.
create or replace function cbidr_engine.measure_parameter(collection int, descriptor int, distance text) returns void
language plpgsql set search_path from current as $$
declare
    current_round int := (select round from meta_learners m where m.collection = $1);
    counted hit_ratios[];
    problem text;
begin
    begin
        counted := array(select row($1, $2, $3, current_round, h.label, h.queries, h.hits, null)::hit_ratios from count_hits($1, $2, $3) h);
    exception when lock_not_available or deadlock_detected then
        raise;
    when others then
        if (distance_named(distance)).owner is null then
            raise;
        end if;
        problem := sqlerrm;
    end;
    delete from hit_ratios h where (h.collection, h.descriptor, h.distance) = ($1, $2, $3);
    insert into hit_ratios
    select * from unnest(counted)
    union all select $1, $2, $3, current_round, null, 0, 0, coalesce(problem, 'too few rows have this descriptor')
    where coalesce(counted, '{}') = '{}';
end $$;

-- Whether the hit ratio `a`, on `m` queries, is above `b`, on `n`, by 1.96 standard errors.
create or replace function cbidr_engine.is_clearly_above(a float8, m float8, b float8, n float8) returns boolean
language sql immutable parallel safe
return a - b > 1.96 * sqrt(a * (1 - a) / m + b * (1 - b) / n);

-- The class x parameter table. The highest of many ratios is often luck, so the best overall is a pretrained network
-- unless another is clearly better, and a class keeps that unless its own best is. With association = best, any gain will do.
create or replace function cbidr_engine.associations_of(collection int)
returns table (
    label text, descriptor text, distance text, queries int, hits int, hit_ratio float8, overall_hit_ratio float8,
    best_overall boolean, best boolean, chosen boolean, problem text)
language sql stable set search_path from current as $$
    with measured as (
        select h.label, p.name, p.distance, p.n, h.queries, h.hits, h.problem, h.hits / nullif(h.queries, 0)::float8 as ratio,
               -- A row that lacks the descriptor counts as a miss.
               case when x.owner is null and x.name <> 'hamming' then cardinality(m.sample) end as sampled
        from parameters($1) with ordinality as p(descriptor, name, distance, n)
        join hit_ratios h on (h.collection, h.descriptor, h.distance) = ($1, p.descriptor, p.distance)
        join meta_learners m on m.collection = $1 join distances x on x.name = p.distance
    ), totals as (
        select n, greatest(sampled, sum(queries)) as asked, sum(hits) / greatest(sampled, sum(queries))::float8 as overall,
               name in (select name from extractors where module = 'networks') as is_network
        from measured where label is not null group by n, name, sampled
    ), winner as (
        select case when is_clearly_above(top.overall, top.asked, network.overall, network.asked) is false then network.n else top.n end as n
        from (select * from totals order by overall desc, n limit 1) top
        left join (select * from totals where is_network order by overall desc, n limit 1) network on true
    ), ranked as (
        select *, n = (select n from winner) is true as best_overall,
               label is not null and row_number() over (partition by label order by ratio desc, overall desc, n) = 1 as best
        from measured left join totals using (n)
    ), decided as (
        select own.label, is_clearly_above(own.ratio, own.queries, common.ratio, common.queries) is not false
               or (select configured->>'association' = 'best' from collections where id = $1) is true as keeps_own
        from ranked own left join ranked common on common.label = own.label and common.best_overall where own.best
    )
    select label, name, distance, queries, hits, ratio, overall, best_overall, best,
           coalesce(case when keeps_own then best else best_overall end, false), problem
    from ranked left join decided using (label) order by label, n
$$;

-- Class to parameter.
create or replace function cbidr_engine.association(collection int) returns jsonb
language sql stable set search_path from current as $$
    select coalesce(jsonb_object_agg(label, jsonb_build_array(descriptor, distance)), '{}') from associations_of($1) where chosen
$$;

create or replace function cbidr_engine.needs_association(collection int) returns boolean
language plpgsql stable as $$
declare
    stored collections;
    m meta_learners;
begin
    select * into stored from collections c where c.id = $1 and c.positions ? 'label' and c.scratch_for is null;
    if not found then
        return false;
    elsif exists (select from learned l where l.collection = $1 and l.stale) then
        return true;  -- a deleted patient is forgotten at once
    elsif not exists (select from untrained_descriptors($1)) then
        return false;
    end if;
    select * into m from meta_learners x where x.collection = $1;
    if is_arriving($1) or exists (select from jobs j where j.collection = $1 and j.kind = 'tune' and j.state = 'running') then
        return false;
    end if;
    return m.collection is null or m.changes >= m.associate_at or (m.sample <> '{}' and (
        m.changes >= m.learn_at or exists (select from unmeasured($1)) or m.learned_for is distinct from learning_for($1)));
end $$;
