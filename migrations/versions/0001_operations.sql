-- For the age of a backlog: until a new descriptor's rows are queued, they have waited since it was made.
alter table cbidr_engine.descriptors add made timestamptz not null default now();
