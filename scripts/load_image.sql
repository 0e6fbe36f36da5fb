-- Adds a file on psql's machine as a new row, waits until it is described, and prints its key.
--     -v collection=NAME -v file=PATH [-v values='{"age": 57}']
-- `values` fills other columns.
\ir collection.sql
\if :{?image}
\else
    do $$ begin raise undefined_column using message = 'the collection has no image column', hint = 'Name one in cbidr.attach.'; end $$;
\endif
\if :{?values} \else \set values {} \endif

select coalesce(string_agg(format('%I, ', name), ''), '') as columns from jsonb_object_keys(:'values') name \gset
begin;
\lo_import :file
\set bytes :LASTOID
insert into :relation (:columns :"image")
select :columns lo_get(:bytes) from jsonb_populate_record(null:::relation, :'values')
returning :"key" as id \gset
select lo_unlink(:bytes) \gset
commit;

call cbidr.wait(:'collection');
select :id as id, (select min(cause) from cbidr.failures where collection = :'collection'::regclass and id = :id) as failure;
