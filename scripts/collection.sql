-- For the other scripts: stops at the first error, and sets `relation`, `key`, `image` and `descriptor_view`.
\set ON_ERROR_STOP on
\set QUIET on
\if :{?collection}
\else
    do $$ begin raise undefined_parameter using message = 'no collection is named', hint = 'Add: -v collection=NAME'; end $$;
\endif
select source as relation, key, image, cbidr_engine.descriptor_view(id) as descriptor_view
from cbidr_engine.collection_of(:'collection') \gset
