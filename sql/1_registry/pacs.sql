-- Both keep a linked collection in step: `sync` because a user asked, `follow` by the clock. They come before upkeep,
-- so that they are looked at while that is busy.
insert into cbidr_engine.job_kinds (name, priority, lane, due, awaited)
values ('sync', 25, 'watch', 'needs_sync', true), ('follow', 25, 'watch', 'needs_following', false);
