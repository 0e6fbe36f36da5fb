revoke execute on function cbidr.distribute from cbidr_reader;
grant execute on function cbidr.distribute to cbidr_admin;
grant update (shards) on cbidr_engine.collections to cbidr_admin;
grant update (revision) on cbidr_engine.descriptors to cbidr_worker;

-- Last of all, an upgrade lets Citus repeat DDL again, and renews the gates and what the nodes hold.
do $$
declare
    gates text := (select string_agg(oid::regprocedure::text, ', ') from pg_proc
                   where pronamespace = 'cbidr_engine'::regnamespace and prosecdef and proname ~ '_gate$');
begin
    execute coalesce('drop function ' || gates, '');
    perform set_config('citus.enable_ddl_propagation', null, true);
    if gates is not null then
        perform cbidr_engine.prepare_nodes();
    end if;
end $$;
