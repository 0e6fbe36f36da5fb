-- Row policies on the catalogue. Those on a collection's own tables are in create_store.
do $$
declare
    old record;
    name text;
begin
    for old in select policyname, tablename from pg_policies where schemaname = 'cbidr_engine' loop
        execute format('drop policy %I on cbidr_engine.%I', old.policyname, old.tablename);
    end loop;
    foreach name in array array['collections', 'descriptors', 'models', 'model_arrays', 'indexes', 'jobs', 'uploads',
                                'upload_vectors', 'checkpoints', 'evaluations', 'evaluation_queries', 'marks', 'vocabulary',
                                'distances'] loop
        execute format('alter table cbidr_engine.%1$I enable row level security;'
                       'create policy workers on cbidr_engine.%1$I to cbidr_worker using (true)', name);
    end loop;
end $$;

create or replace function cbidr_engine.may_read_model(m cbidr_engine.models) returns boolean
language sql stable parallel safe
return case m.kind when 'sketch' then cbidr_engine.may_use_index(m.descriptor)
                   when 'edges' then cbidr_engine.may_read(m.collection, '{}', true, m.attribute)
                   when 'elm' then exists (select from cbidr_engine.meta_learners l where l.collection = m.collection)
                   else cbidr_engine.may_read_all(m.collection) end;

create policy readers on cbidr_engine.collections for select to cbidr_reader
    using (has_any_column_privilege(source, 'select'));
create policy readers on cbidr_engine.descriptors for select to cbidr_reader
    using (exists (select from cbidr_engine.collections c where c.id = collection));
create policy readers on cbidr_engine.models for select to cbidr_reader
    using (cbidr_engine.may_read_model(models));
create policy readers on cbidr_engine.model_arrays for select to cbidr_reader
    using ((select true from cbidr_engine.models m where m.id = model));
create policy readers on cbidr_engine.indexes for select to cbidr_reader
    using (cbidr_engine.may_use_index(descriptor));
-- The number of the engine's own jobs tells the number of rows.
create policy readers on cbidr_engine.jobs for select to cbidr_reader
    using (submitted_by = current_user or (submitted_by is null and collection in (
        select c.id from cbidr_engine.collections c where cbidr_engine.may_read(c.id, '{key}', true))));
create policy readers on cbidr_engine.uploads to cbidr_reader
    using (owner = current_user and exists (select from cbidr_engine.collections c where c.id = collection));
-- A trained descriptor's vector for a stored image, uploaded again, would tell that row's label.
create policy readers on cbidr_engine.upload_vectors for select to cbidr_reader
    using (exists (select from cbidr_engine.uploads u where u.id = upload)
           and (select cbidr_engine.may_read(d.collection, cbidr_engine.descriptor_roles(d), false)
                from cbidr_engine.descriptors d where d.id = descriptor));
-- An evaluation of an earlier label tells of a column that is no longer attached.
create policy readers on cbidr_engine.evaluations for select to cbidr_reader
    using (cbidr_engine.may_read_all(collection) and (
        select c.label_revision = evaluations.label_revision or has_table_privilege(c.source, 'select')
        from cbidr_engine.collections c where c.id = collection));
create policy readers on cbidr_engine.evaluation_queries for select to cbidr_reader
    using (evaluation in (select e.id from cbidr_engine.evaluations e));

create policy readers on cbidr_engine.marks to cbidr_reader
    using (owner = current_user and cbidr_engine.may_read(collection, '{key}', false));
create policy readers on cbidr_engine.vocabulary for select to cbidr_reader
    using (cbidr_engine.may_read(collection, '{concepts}', false));
create policy readers on cbidr_engine.distances for select to cbidr_reader using (true);

create policy writers on cbidr_engine.jobs for insert to cbidr_writer
    with check (submitted_by = current_user and cbidr_engine.may_submit(collection, kind, options));
create policy cancelling on cbidr_engine.jobs for update to cbidr_writer
    using (submitted_by = current_user and finished is null) with check (state = 'failed' and finished is not null);

create policy owners on cbidr_engine.collections to cbidr_admin
    using (cbidr_engine.owns(source));
create policy owners on cbidr_engine.descriptors to cbidr_admin
    using ((select cbidr_engine.owns(c.source) from cbidr_engine.collections c where c.id = collection));
create policy owners on cbidr_engine.models to cbidr_admin
    using (kind = 'edges' and descriptor is null and (
        select cbidr_engine.owns(c.source) and cbidr_engine.sees_every_row(c.source)
        from cbidr_engine.collections c where c.id = collection));
create policy owners on cbidr_engine.vocabulary to cbidr_admin
    using ((select cbidr_engine.owns(c.source) from cbidr_engine.collections c where c.id = collection));
create policy owners on cbidr_engine.distances to cbidr_admin using (owner = current_user);
