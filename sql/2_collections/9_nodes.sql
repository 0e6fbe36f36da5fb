-- A descriptor whose tables lie on Citus's nodes: who reads them how, and how a search knows what state they are in.

create or replace function cbidr_engine.is_distributed(descriptor int) returns boolean
language sql stable parallel safe
return to_regclass(cbidr_engine.store('revisions', descriptor)) is not null;

create or replace function cbidr_engine.collection_is_distributed(collection int) returns boolean
language sql stable
return exists (select from cbidr_engine.collections c where c.id = collection and c.shards is not null);

-- Whether the caller must read its tables through the gates of sql/8_citus/1_gates.sql.
create or replace function cbidr_engine.is_gated(descriptor int) returns boolean
language sql stable parallel safe
return cbidr_engine.is_distributed(descriptor) and not pg_has_role('cbidr_worker', 'usage')
   and not cbidr_engine.owns(to_regclass(cbidr_engine.store('revisions', descriptor)));

-- For summaries, which leave out what a gate would refuse.
create or replace function cbidr_engine.may_count(d cbidr_engine.descriptors) returns boolean
language sql stable parallel safe
return cbidr_engine.may_read(d.collection, cbidr_engine.descriptor_roles(d), cbidr_engine.is_gated(d.id));

-- Drops the two hints to PostgreSQL's planner that would make Citus bring a sub-select's rows to the coordinator.
create or replace function cbidr_engine.pushed_down(descriptor int, statement text) returns text
language sql stable parallel safe
return case when cbidr_engine.is_distributed(descriptor)
            then replace(regexp_replace(statement, 'offset ''?0''?', '', 'g'), 'any(array(select', 'any((select') else statement end;

-- For joining a table that may be distributed with a local one: Citus fetches these columns, and joins on the coordinator.
create or replace function cbidr_engine.fetched(kind text, descriptor int, columns text) returns text
language sql stable parallel safe
return case when cbidr_engine.is_distributed(descriptor) then format('(select %s from %s offset 0)', columns, cbidr_engine.store(kind, descriptor))
            else cbidr_engine.store(kind, descriptor) end;

-- For DDL that Citus would repeat on its nodes, which lack the catalogue. Without Citus the setting does nothing.
create or replace function cbidr_engine.execute_here(statement text) returns void
language plpgsql as $$
declare
    former text := current_setting('citus.enable_ddl_propagation', true);
begin
    perform set_config('citus.enable_ddl_propagation', 'off', true);
    execute statement;
    perform set_config('citus.enable_ddl_propagation', former, true);
end $$;

-- Nodes share no snapshot with the coordinator: they commit just after it, and a search reads their latest state.
-- So the worker, holding the upkeep lock, raises a number on both sides, and a search compares the two.
create or replace function cbidr_engine.raise_revision(descriptor int) returns void
language plpgsql as $$
declare
    raised bigint;
begin
    update descriptors set revision = revision + 1 where id = descriptor and revision is not null returning revision into raised;
    if found then
        execute format('update %s set revision = $1', store('revisions', descriptor)) using raised;
    end if;
end $$;

create or replace function cbidr_engine.node_revisions(descriptor int, out lowest bigint, out highest bigint)
language plpgsql stable as $$
begin
    if is_gated(descriptor) then
        select * into lowest, highest from node_revisions_gate(descriptor);
    else
        execute format('select min(revision), max(revision) from %s', store('revisions', descriptor)) into lowest, highest;
    end if;
end $$;

-- Before a search: no node may still hold what the caller's snapshot shows as gone.
create or replace function cbidr_engine.await_nodes(d cbidr_engine.descriptors) returns void
language plpgsql stable as $$
begin
    for attempt in 0..11 loop
        if (node_revisions(d.id)).lowest >= d.revision then
            return;
        end if;
        perform pg_sleep(0.001 * 2 ^ attempt);
    end loop;
    raise object_not_in_prerequisite_state using
        message = format('a node lacks the last change to descriptor "%s"', d.name),
        hint = 'Citus completes an interrupted commit within a minute; SELECT recover_prepared_transactions(); does it at once.';
end $$;

-- After the index has answered: the answer holds only if no node has moved on since the caller's snapshot.
create or replace function cbidr_engine.nodes_unchanged(d cbidr_engine.descriptors) returns boolean
language sql stable
return d.revision is null or (cbidr_engine.node_revisions(d.id)).highest = d.revision;
