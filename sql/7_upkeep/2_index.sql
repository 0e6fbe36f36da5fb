-- How the worker changes an index. It computes sketches, bounds and sums; these store them.

create or replace function cbidr_engine.clear_index(descriptor int) returns void
language plpgsql set search_path from current as $$
begin
    perform raise_revision(descriptor);
    delete from models m where m.descriptor = $1 and m.kind = 'sketch';
    execute format(
        'with moved as (delete from %s returning id) insert into %s select id from moved;'
        'delete from %s; delete from %s; delete from %s; delete from %s',
        store('slots', descriptor), store('tail', descriptor), store('axes', descriptor),
        store('blocks', descriptor), store('bounds', descriptor), store('profiles', descriptor));
end $$;

create or replace function cbidr_engine.start_index(descriptor int, model bigint) returns void
language plpgsql set search_path from current as $$
begin
    perform use_model($2);
    insert into indexes (descriptor, model, coding)
    select id, $2, coding_of(collection_by_id(collection)) from descriptors where id = $1;
    execute format('insert into %s select n, axis from unnest(model_array($1, ''axes'')) with ordinality as listed(axis, n)',
                   store('axes', descriptor))
    using model;
end $$;

-- Negative rows, sums and squares take rows out.
create or replace function cbidr_engine.add_to_sums(
    descriptor int, rows bigint, sums float8[], squares float8, shortest float8, longest float8)
returns void
language sql set search_path from current as $$
    update indexes i
    set rows = i.rows + $2, squares = i.squares + $4, churned_squares = i.churned_squares + abs($4),
        shortest = least(i.shortest, $5), longest = greatest(i.longest, $6),
        sums = array(select coalesce(old, 0) + change from unnest(i.sums, $3) as pair(old, change))
    where i.descriptor = $1;
    -- Values too small for float32 would be an error, not a zero.
    update indexes i
    set (mean, scatter) = (
        select array_agg(m)::vector, greatest(i.squares - i.rows * sum(m * m), 0)
        from (select case when abs(s) < 1e-25 then 0 else s / greatest(i.rows, 1) end from unnest(i.sums) s) as means(m))
    where i.descriptor = $1;
$$;

create or replace function cbidr_engine.note_churn(descriptor int, rows bigint) returns void
language sql set search_path from current as $$
    update indexes i set churned_rows = churned_rows + $2 where i.descriptor = $1;
    select raise_revision($1);
$$;

-- Moves rows from the tail into new blocks, and returns the first block, from which `places` count. A row that has just
-- been deleted gets an empty profile: its log entry hides it until it is taken out again.
-- Without RETURNING, Citus would insert by COPY, which row security forbids.
create or replace function cbidr_engine.add_blocks(
    descriptor int, ids bigint[], places int[], cells int[], radii float8[],
    coarse halfvec[], fine halfvec[], near halfvec[], far halfvec[])
returns int
language plpgsql set search_path from current as $$
declare
    c collection := collection_for_worker((select collection from descriptors where id = descriptor));
    attributes jsonb := fitted(c, c.attributes);
    columns text := coalesce(', ' || nullif(array_to_string(profile_columns(attributes), ', '), ''), '');
    block_rows int := (index_shape()).block_rows;
    first_block int;
begin
    execute format('select coalesce(max(block) + 1, 0) from %s', store('bounds', descriptor)) into first_block;
    execute format($sql$
        with coded as (
            select given.id, given.n, live.*
            from unnest($2) with ordinality as given(id, n)
            left join lateral (select %1$s %2$s from only %3$s s where s.%4$I = given.id offset 0) live on true
        ), digested as (
            select id, n, patient, sha256(record_send(row(0 %5$s))) as digest %5$s from coded as named(id, n, patient %5$s)
        ), known as materialized (
            select *, (select id from %6$s p where p.digest = digested.digest) as profile from digested
        ), added as (
            insert into %6$s
            select (select coalesce(max(id), 0) from %6$s) + row_number() over (), 0, digest %5$s
            from known where profile is null group by digest %5$s
            returning id as new_profile, digest
        ), placed as (
            insert into %7$s
            select id, $3 + place, coalesce(profile, new_profile), patient, coarse, fine
            from known left join added using (digest)
            join unnest($4, $5, $6) with ordinality as sketch(coarse, fine, place, n) using (n)
            order by n returning id
        )
        delete from %8$s where id = any((select $2)::bigint[])
        $sql$, patient_sql(c), coalesce(', ' || nullif(array_to_string(coded_columns(attributes), ', '), ''), ''),
        c.source, c.key, columns, store('profiles', descriptor), store('slots', descriptor), store('tail', descriptor))
    using attributes, ids, first_block * block_rows, coarse, fine, places;
    execute format($sql$
        with bounded as (
            insert into %s select $1 + n - 1, cell, radius, near, far
            from unnest($7, $2, $3, $4) with ordinality as given(cell, radius, near, far, n) returning block)
        insert into %s select $1 + block, %s
        from (select place / $6 as block, array_agg(sketch order by place) as sketches
              from unnest($5, $8) as given(sketch, place) group by 1 order by 1) as grouped returning block
        $sql$, store('bounds', descriptor), store('blocks', descriptor), each_sketch('sketches[%2$s + 1]'))
    using first_block, radii, near, far, coarse, block_rows, cells, places;
    return first_block;
end $$;

-- Ends a series of add_blocks. Counting in each would bloat a table that every search scans.
create or replace function cbidr_engine.count_profiles(descriptor int, first_block int) returns void
language plpgsql set search_path from current as $$
begin
    execute format('update %s p set rows = p.rows + x.rows '
                   'from (select profile, count(*) as rows from %s where place >= $1 group by 1) x where p.id = x.profile',
                   store('profiles', descriptor), store('slots', descriptor))
    using first_block * (index_shape()).block_rows;
end $$;

-- Moves those of `ids` that are in blocks to the tail, and returns them. A block's bounds stay valid.
create or replace function cbidr_engine.evict(descriptor int, ids bigint[]) returns bigint[]
language plpgsql set search_path from current as $$
declare
    evicted bigint[];
    touched int[];
    profiles int[];
begin
    execute format($sql$
        with gone as (
            delete from %s where id = any((select $1)::bigint[]) returning id, place, profile
        ), loose as (
            insert into %s select id from gone
        ), counted as (
            update %s p set rows = p.rows - x.rows from (select profile, count(*) as rows from gone group by 1) x
            where p.id = x.profile
        ), emptied as (
            update %s b set %s
            from (select place / $2 as block, array_agg(place %% $2) as offsets from gone group by 1) x where b.block = x.block
        )
        select coalesce(array_agg(id), '{}'), array_agg(distinct place / $2), array_agg(distinct profile) from gone
        $sql$, store('slots', descriptor), store('tail', descriptor), store('profiles', descriptor), store('blocks', descriptor),
        each_sketch('%1$s = case when %2$s <> all(offsets) then %1$s end'))
    into evicted, touched, profiles using ids, (index_shape()).block_rows;
    execute format($sql$
        with unused as (delete from %s where id = any($2) and rows = 0),
             empty as (delete from %s where block = any($1) and num_nonnulls(%s) = 0 returning block)
        delete from %s where block in (select block from empty)
        $sql$, store('profiles', descriptor), store('blocks', descriptor), each_sketch('%1$s'), store('bounds', descriptor))
    using touched, profiles;
    return evicted;
end $$;
