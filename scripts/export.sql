-- Writes each row's key, patient, label, clinical values and descriptors to a CSV file on psql's machine.
--     -v collection=NAME -v file=PATH
\ir collection.sql

-- Text that a spreadsheet would run as a formula gets an apostrophe in front.
select string_agg(format(
    case when facts.typcategory in ('S', 'E') then 'regexp_replace(s.%1$I::text, ''^(?= *[-=+@\t\r])'', '''''''') as %1$I' else 's.%I' end,
    attname), ', ' order by attnum)
    || coalesce((select string_agg(format(', d.%I', name), '') from unnest(min(c.descriptors)) name), '') as columns
from cbidr.collections c
join pg_attribute on attrelid = c.collection and attname = any(array[c.key, c.patient, c.label] || c.clinical)
join pg_type facts on facts.oid = atttypid
where c.collection = :'collection'::regclass \gset

copy (select :columns from :relation s left join :descriptor_view d on d.id = s.:"key" order by s.:"key")
to stdout with (format csv, header) \g :file
