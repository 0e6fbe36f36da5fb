-- A kind of job is a module of its name in extractor_worker/jobs and a row here.
insert into cbidr_engine.job_kinds (name, priority)
values ('upload', 10), ('retry', 20), ('upkeep', 30), ('describe', 40)
on conflict (name) do update set priority = excluded.priority;
