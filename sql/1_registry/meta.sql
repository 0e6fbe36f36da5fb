-- The job that keeps the meta-learner current.
insert into cbidr_engine.job_kinds (name, priority, lane, due, awaited) values ('associate', 55, 'bulk', 'needs_association', true);
