-- Writes each row's key, patient, label, clinical values and descriptors to a CSV file on psql's machine.
--     -v collection=NAME -v file=PATH
\ir collection.sql
\if :{?file}
\else
    do $$ begin raise undefined_parameter using message = 'no file is named', hint = 'Add: -v file=PATH'; end $$;
\endif

-- \g takes a leading | for a shell command, and a leading ( for options.
select regexp_replace(:'file', '^(?=[|(])', './') as path \gset

-- Text or a heading that a spreadsheet would run as a formula gets an apostrophe in front.
\set formula '^(?= *[-=+@\t\r])'
select string_agg(format(
    case when facts.typcategory in ('S', 'E') then 'regexp_replace(s.%1$I::text, %3$L, %4$L) as %2$I' else 's.%I as %I' end,
    attname, regexp_replace(attname, :'formula', ''''), :'formula', ''''), ', ' order by attnum)
    || coalesce((select string_agg(format(', d.%I', name), '') from unnest(min(c.descriptors)) name), '') as columns
from cbidr.collections c
join pg_attribute on attrelid = c.collection and attname = any(array[c.key, c.patient, c.label] || c.clinical)
join pg_type facts on facts.oid = atttypid
where c.collection = :'collection'::regclass \gset

copy (select :columns from :relation s left join :descriptor_view d on d.id = s.:"key" order by s.:"key")
to stdout with (format csv, header) \g :path
