-- A check reads every row, and can have them all described again.
create policy checking on cbidr_engine.jobs for insert to cbidr_admin
    with check (kind = 'check' and submitted_by = current_user and cbidr_engine.may_check(collection));

-- For forgetting deleted rows.
grant delete, update (results) on cbidr_engine.evaluation_queries to cbidr_worker;
grant delete, update (candidates) on cbidr_engine.reranks to cbidr_worker;
