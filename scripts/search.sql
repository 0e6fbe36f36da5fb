-- The cases most like a row, or like a file on psql's machine, which does not join the collection.
--     -v collection=NAME (-v id=KEY | -v file=PATH) [-v clinical='{"age": 57}'] [-v k=10]
\ir collection.sql
\if :{?clinical} \else \set clinical {} \endif
\if :{?k} \else \set k 10 \endif

\if :{?file}
    begin;
    \lo_import :file
    \set bytes :LASTOID
    select cbidr.submit(:'collection', 'upload', jsonb_build_object('image', encode(lo_get(:bytes), 'base64'))) as upload \gset
    select lo_unlink(:bytes) \gset
    commit;
    call cbidr.wait(:'collection', :upload);
    \set query 'like_upload => ' :upload
\elif :{?id}
    \set query 'like_id => ' :'id'
\else
    do $$ begin raise undefined_parameter using message = 'no query is named', hint = 'Add: -v id=KEY or -v file=PATH'; end $$;
\endif

select rank, id, score, image_distance, clinical_distance
from cbidr.search(:'collection', :query, clinical => :'clinical', k => :'k') order by rank;
