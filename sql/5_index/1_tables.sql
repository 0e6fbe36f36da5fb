-- The index of one descriptor. docs/internals.md explains the bounds.
-- Each described row is either in the tail, or has a slot and a place in a block.

-- The sizes that the worker and the search must agree on. A full block fills one page.
create or replace function cbidr_engine.index_shape(out block_rows int, out coarse int, out fine int, out anchors int)
language sql immutable parallel safe as 'select 56, 64, 384, 128';

-- `pattern` once for each column of a block, with its name as %1$s and its offset as %2$s.
create or replace function cbidr_engine.each_sketch(pattern text) returns text
language plpgsql immutable parallel safe as $$
begin
    return (select string_agg(format(pattern, 's' || n, n), ', ' order by n)
            from generate_series(0, (select block_rows from index_shape()) - 1) n);
end $$;

create or replace function cbidr_engine.profile_columns(attributes jsonb) returns text[]
language plpgsql immutable parallel safe as $$
begin
    return array(select 'a' || (a->>'position')::int from jsonb_array_elements(attributes) a);
end $$;

create or replace function cbidr_engine.create_index_tables(d cbidr_engine.descriptors, attributes jsonb) returns void
language plpgsql as $$
declare
    -- Stored plain, a sketch is read where it lies, without a copy.
    sketch text := pgvector_type('halfvec') || ' storage plain';
begin
    perform create_store(store(name, d.id), columns, d.collection, index_roles(d), false)
    from (values
        ('tail', 'id bigint primary key'),
        -- The model's axes again, a row each: these are read in place, where its array would be copied whole.
        ('axes', format('n int primary key, axis %s storage main not null', pgvector_type('vector'))),
        ('slots', format('id bigint primary key, place int not null unique, profile int not null, '
                         'patient text collate "C", coarse %1$s not null, fine %1$s not null', sketch)),
        -- A column a row costs the executor far less than a row a row, or an array to unnest.
        ('blocks', 'block int primary key, ' || each_sketch('%1$s ' || sketch)),
        ('bounds', format('block int primary key, cell int not null, radius float8 not null, '
                          'near %1$s not null, far %1$s not null', sketch)),
        ('profiles', 'id int primary key, rows int not null, digest bytea not null unique' || coalesce((
            select string_agg(format(', %I %s', name, coded_type(a)), '')
            from rows from (unnest(profile_columns(attributes)), jsonb_array_elements(attributes)) as listed(name, a)), ''))
    ) as tables(name, columns);
    execute format(
        'create index on %1$s (profile) include (id, place, coarse);'
        'create index on %1$s (patient) where patient is not null;'
        'create index on %4$s (cell);'
        'insert into %2$s select id from %3$s',
        store('slots', d.id), store('tail', d.id), store('vectors', d.id), store('bounds', d.id));
end $$;

create or replace function cbidr_engine.drop_index_tables(descriptor int) returns void
language plpgsql as $$
begin
    execute 'drop table ' || (
        select string_agg(store(name, descriptor), ', ') from unnest('{tail,axes,slots,blocks,bounds,profiles}'::text[]) name);
end $$;

-- All that the stored profiles depend on.
create or replace function cbidr_engine.coding_of(c cbidr_engine.collection) returns jsonb
language plpgsql stable parallel safe as $$
begin
    return unweighted(fitted(c, c.attributes));
end $$;
