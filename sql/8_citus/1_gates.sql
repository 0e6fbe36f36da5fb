-- How readers reach distributed tables. Citus runs a shard's statement as the calling role, on a node that knows
-- nothing of the user's table. So readers have no right on those tables at all. Each function that reads one has a
-- gate: a definer twin that checks the reader's rights on the coordinator, at every call.

-- The functions, how each names its descriptor, and whether it reads the index. They run with the owner's rights, so
-- they take no SQL. Each sends only statements that Citus can run without a distributed transaction (see check_gate):
-- aggregates, ORDER BY and LIMIT stand at the top, and never in a sub-select or in array(select ...).
create or replace function cbidr_engine.gated_functions() returns table (name name, descriptor text, of_index boolean)
language sql immutable as $$
    select unnest(names::name[]), descriptor, of_index from (values
        ('{node_revisions,stored_vectors,stored_distances,stored_nearest,count_vectors,any_negatives}', 'descriptor', false),
        ('{projections,pivot_distances}', 'descriptor', false),
        ('{scan_within}', '(r.descriptor).id', false),
        ('{slots_of,rows_by_profile}', 'descriptor', true),
        ('{promising_blocks,extreme_places,places_within,refine,places_by_profile,best_places}', 'p.descriptor', true)
    ) as listed(names, descriptor, of_index)
$$;

-- What row_security_active would tell that role.
create or replace function cbidr_engine.is_under_policies(source regclass, reader name) returns boolean
language sql stable
return (select t.relrowsecurity and not (r.rolsuper or r.rolbypassrls)
               and (t.relforcerowsecurity or not pg_has_role(reader, t.relowner, 'usage'))
        from pg_class t, pg_roles r where t.oid = source and r.rolname = reader);

-- Volatile, so that it sees a policy made since the caller's statement began: the nodes show their latest rows too.
create or replace function cbidr_engine.check_gate(descriptor int, of_index boolean, reader name) returns void
language plpgsql volatile as $$
declare
    d descriptors := (select x from descriptors x where x.id = descriptor);
    source regclass := (select c.source from collections c where c.id = d.collection);
begin
    -- A definer function cannot see its caller, so it takes the caller's word for any role that the session could assume.
    if (pg_has_role(session_user, reader, 'set') or pg_has_role(session_user, reader, 'usage')) is not true then
        raise insufficient_privilege using
            message = format('role "%s" cannot read a distributed collection as "%s"', session_user, reader),
            hint = 'Search as a role that the session could SET ROLE to, and not inside a SECURITY DEFINER function of another.';
    elsif not may_read(d.collection, case when of_index then index_roles(d) else descriptor_roles(d) end, false, reader => reader) then
        raise insufficient_privilege using
            message = format('permission denied for descriptor %s', descriptor),
            hint = 'It needs SELECT on the key and on the columns that it is computed from.';
    elsif current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
        raise feature_not_supported using
            message = format('%s is distributed, and cannot be read at %s', source, current_setting('transaction_isolation')),
            hint = 'Nodes share no snapshot with the coordinator. Use READ COMMITTED.';
    elsif is_under_policies(source, reader) then
        raise insufficient_privilege using
            message = format('row security binds "%s" on %s, which is distributed', reader, source),
            hint = 'Nodes cannot evaluate row policies. Search as a role that they do not bind, or keep the collection on one server.';
    -- In a distributed transaction, Citus lets the caller send SET LOCAL down every connection, the owner's too.
    elsif (select transaction_number from get_current_transaction_id()) <> 0 then
        raise active_sql_transaction using
            message = format('%s cannot be read in a transaction that has already used Citus''s nodes', source),
            hint = 'Search in a transaction of its own.';
    end if;
end $$;

-- Unlike other definer functions, a gate has pgvector's schema on its path; check_distributable keeps readers out of that.
create or replace function cbidr_engine.write_gates() returns void
language plpgsql set search_path from current as $$
declare
    f record;
begin
    for f in
        select g.*, pg_get_function_arguments(p.oid) as declared, pg_get_function_result(p.oid) as result,
               array_to_string(p.proargnames[:p.pronargs], ', ') as arguments
        from gated_functions() g, pg_proc p where p.oid = ('cbidr_engine.' || g.name)::regproc
    loop
        perform execute_here(format($sql$
            create or replace function cbidr_engine.%1$s_gate(%2$s, reader name default current_user) returns %3$s
            language sql stable security definer set search_path from current
            set citus.select_opens_transaction_block = off as $gate$
                select check_gate(%4$s, %5$L, reader);
                select * from %1$s(%6$s);
            $gate$;
            revoke all on function cbidr_engine.%1$s_gate from public;
            grant execute on function cbidr_engine.%1$s_gate to cbidr_reader
            $sql$, f.name, f.declared, f.result, f.descriptor, f.of_index, f.arguments));
    end loop;
end $$;
