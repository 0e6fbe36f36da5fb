-- Nothing for PUBLIC. cbidr_admin includes cbidr_writer; that and cbidr_worker include cbidr_reader.
revoke all on schema cbidr, cbidr_engine, cbidr_store from public;
revoke all on all tables in schema cbidr, cbidr_engine from public, cbidr_reader, cbidr_writer, cbidr_worker, cbidr_admin;
revoke all on all sequences in schema cbidr_engine from public;
revoke all on all routines in schema cbidr, cbidr_engine from public, cbidr_reader, cbidr_writer, cbidr_worker, cbidr_admin;

grant usage on schema cbidr, cbidr_engine, cbidr_store to cbidr_reader;
grant select on all tables in schema cbidr, cbidr_engine to cbidr_reader;

-- An invoker function can do only what its caller could: the grants on tables and their policies decide.
do $$
declare
    routine regprocedure;
begin
    for routine in
        select oid from pg_proc where pronamespace in ('cbidr'::regnamespace, 'cbidr_engine'::regnamespace) and not prosecdef
    loop
        execute format('grant execute on routine %s to cbidr_reader', routine);
    end loop;
end $$;
revoke execute on function cbidr.attach, cbidr.detach, cbidr.add_descriptor, cbidr.drop_descriptor, cbidr.configure,
    cbidr.apply_preset, cbidr.set_vocabulary, cbidr.add_distance, cbidr.drop_distance from cbidr_reader;

grant execute on function cbidr_engine.backlog to cbidr_reader;
grant insert (collection, image, clinical, frame, region) on cbidr_engine.uploads to cbidr_reader;
grant insert (collection, like_id, like_upload, id, relevant), delete on cbidr_engine.marks to cbidr_reader;

grant insert (collection, kind, options, submitted_by), update (state, message, finished) on cbidr_engine.jobs to cbidr_writer;

grant execute on function cbidr.attach, cbidr.detach, cbidr.add_descriptor, cbidr.drop_descriptor, cbidr.configure,
    cbidr.apply_preset, cbidr.set_vocabulary, cbidr.add_distance, cbidr.drop_distance,
    cbidr_engine.before_write, cbidr_engine.forget_dropped_tables to cbidr_admin;
grant insert, delete on cbidr_engine.collections, cbidr_engine.descriptors, cbidr_engine.models, cbidr_engine.vocabulary
    to cbidr_admin;
grant insert (name, function, metric, owner), delete on cbidr_engine.distances to cbidr_admin;
grant update (last_names, positions, attributes, preset, configured, tuned, trigger_stamp, source_revision, coding_revision,
              label_revision, changes_until_refit) on cbidr_engine.collections to cbidr_admin;
grant update (in_use) on cbidr_engine.models to cbidr_admin;

grant execute on function cbidr_engine.activate_versions, cbidr_engine.sweep, cbidr_engine.add_for_tuning,
    cbidr_engine.add_trained, cbidr_engine.apply_tuning, cbidr_engine.create_scratch, cbidr_engine.drop_scratch,
    cbidr_engine.add_scratch_queries, cbidr_engine.add_scratch_descriptor to cbidr_worker;
grant usage on sequence cbidr_engine.worker_ids to cbidr_worker;
grant insert, update, delete on cbidr_engine.jobs, cbidr_engine.indexes, cbidr_engine.checkpoints to cbidr_worker;
grant insert, delete, update (in_use) on cbidr_engine.models to cbidr_worker;
grant insert on cbidr_engine.model_arrays, cbidr_engine.upload_vectors, cbidr_engine.evaluations,
    cbidr_engine.evaluation_queries to cbidr_worker;
grant update (queued, fingerprint) on cbidr_engine.descriptors to cbidr_worker;
grant update (changes_until_refit, relabelled) on cbidr_engine.collections to cbidr_worker;
