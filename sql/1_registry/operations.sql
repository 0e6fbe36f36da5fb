insert into cbidr_engine.job_kinds (name, priority, lane, options)
values ('check', 60, 'long', '{"rebuild": "boolean", "sample": {"from": 0, "to": 2147483647}}');
