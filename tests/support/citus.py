"""Which tests also run on a Citus cluster, with every collection distributed as it is attached."""

ON_CITUS = (
    "sql/test_approximate", "sql/test_arguments", "sql/test_coding", "sql/test_concurrency", "sql/test_exactness",
    "sql/test_operators", "sql/test_triggers", "concepts/test_vote", "learning/test_evaluate", "learning/test_fusion",
    "learning/test_meta_learner", "learning/test_train_and_tune", "operations/test_check",
    "operations/test_own_distances", "worker/test_absent", "worker/test_describing", "worker/test_fitting",
)  # fmt: skip

# These need one snapshot over all tables, a row policy, or one server's statistics.
NOT_ON_CITUS = (
    "test_searches_among_writers_and_workers",
    "test_a_writer_with_an_old_snapshot_leaves_no_old_descriptor",
    "test_a_worker_fits_only_on_all_rows_and_others_cannot_read_the_model",
    "test_a_sieve_spares_most_exact_distances",
    "test_pairs_reads_a_long_vector_out_of_toast_once",
)

# A fold of an evaluation lies in cbidr_store, and stays on the coordinator.
DISTRIBUTING = """
    set citus.enable_ddl_propagation = off;
    create function public.distribute_attached() returns trigger language plpgsql as $$
    begin
        perform cbidr.distribute(new.source) from pg_class
        where oid = new.source and relnamespace <> 'cbidr_store'::regnamespace;
        return null;
    end $$;
    create trigger when_attached after update of positions on cbidr_engine.collections
    for each row when (new.shards is null) execute function public.distribute_attached()"""
