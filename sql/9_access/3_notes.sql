-- A note on a row shows to those who see that row and its image; others' readings, only with the label too.
-- A note on an uploaded file shows to its author alone.

alter table cbidr_engine.annotations enable row level security;
create policy workers on cbidr_engine.annotations to cbidr_worker using (true);
create policy readers on cbidr_engine.annotations to cbidr_reader using (cbidr_engine.sees_note(collection, id, author, '{}'));
create policy authors on cbidr_engine.annotations as restrictive for delete to cbidr_reader
    using (author = current_user or pg_has_role('cbidr_worker', 'usage'));
grant insert (collection, id, sha256, frame, region, text, signature), delete on cbidr_engine.annotations to cbidr_reader;

alter table cbidr_engine.readings enable row level security;
create policy workers on cbidr_engine.readings to cbidr_worker using (true);
create policy readers on cbidr_engine.readings to cbidr_reader using (cbidr_engine.sees_note(collection, id, author, '{label}'));
create policy authors on cbidr_engine.readings as restrictive for delete to cbidr_reader
    using (author = current_user or pg_has_role('cbidr_worker', 'usage'));
grant insert (collection, id, sha256, diagnosis, findings, signature), delete on cbidr_engine.readings to cbidr_reader;
