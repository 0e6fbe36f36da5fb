-- Annotations and readings: what people record about a row or an uploaded file. The collection's table is never written.

-- What a note is about: a row that the caller sees, or the hash of a file that the caller uploaded.
create or replace function cbidr_engine.noted(
    source regclass, inout id bigint, upload bigint, out collection int, out sha256 bytea)
language plpgsql stable set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(source);
begin
    if num_nonnulls(id, upload) <> 1 then
        raise invalid_parameter_value using
            message = format('a note is about one image, and %s are given', num_nonnulls(id, upload)), hint = 'Give id or upload.';
    elsif id is not null then
        perform check_rows(c, array[id]);
    else
        perform clinical_of_upload(c, upload);
        select pg_catalog.sha256(u.image) into sha256 from uploads u where u.id = upload;
    end if;
    collection := c.id;
end $$;

-- For the row policies. `roles` are the columns that others than the author must be allowed to read too.
create or replace function cbidr_engine.sees_note(collection int, id bigint, author name, roles text[]) returns boolean
language plpgsql stable set search_path from current as $$
declare
    stored collections;
    seen boolean;
begin
    if not may_read(collection, '{key,image}'::text[] || case when author <> current_user then roles end, false) then
        return false;
    elsif id is null then
        return author = current_user;
    end if;
    select * into stored from collections c where c.id = collection;
    execute format('select exists (select from only %s where %I = $1)',
                   stored.source, (watched_columns(stored.id, stored.source))[(stored.positions->>'key')::int])
    into seen using id;
    return seen;
end $$;

create or replace function cbidr_engine.note_text(given text, what text) returns text
language plpgsql immutable as $$
begin
    if length(given) > 20000 then
        raise program_limit_exceeded using
            message = format('the %s has %s characters', what, length(given)), hint = 'Keep it to 20,000.';
    end if;
    return nullif(btrim(given), '');
end $$;

-- The shape as PostgreSQL prints it. As everywhere, three numbers are a circle, four a box and more a polygon.
create or replace function cbidr_engine.shape_text(region text) returns text
language plpgsql stable as $$
declare
    kind text := case regexp_count(region, ',') when 2 then 'circle' when 3 then 'box' else 'polygon' end;
begin
    if (regexp_count(region, ',') >= 2 and region !~* 'nan|inf' and pg_input_is_valid(region, kind)) is not true then
        raise invalid_text_representation using
            message = format('"%s" is not a region', left(region, 60)),
            hint = 'Give a box x1,y1,x2,y2, a circle x,y,r or a polygon x1,y1,x2,y2,..., in pixels from the top left.';
    end if;
    return case kind when 'circle' then region::circle::text when 'box' then region::box::text else region::polygon::text end;
end $$;

create or replace function cbidr.annotate(
    collection regclass, id bigint default null, region text default null, text text default null, frame int default null,
    signature text default null, upload bigint default null)
returns bigint
language plpgsql set search_path from current as $$
declare
    added bigint;
begin
    if frame < 1 then
        raise invalid_parameter_value using message = format('there is no frame %s', frame), hint = 'Frames count from 1.';
    end if;
    insert into annotations (collection, id, sha256, frame, region, text, signature)
    select n.collection, n.id, n.sha256, frame, shape_text(note_text(region, 'region')), note_text(text, 'text'),
           note_text(signature, 'signature')
    from noted(annotate.collection, annotate.id, upload) n
    returning annotation into added;
    return added;
end $$;
comment on function cbidr.annotate is 'Stores a region of a row''s image, or of an upload''s, with a text. Returns the annotation''s number.';

create or replace function cbidr.record_reading(
    collection regclass, id bigint default null, diagnosis text default null, findings jsonb default null,
    signature text default null, upload bigint default null)
returns bigint
language plpgsql set search_path from current as $$
declare
    added bigint;
begin
    diagnosis := note_text(diagnosis, 'diagnosis');
    findings := note_text(coalesce(nullif(findings, 'null'), '{}')::text, 'list of findings');
    if jsonb_typeof(findings) <> 'object' or (diagnosis is null and findings = '{}') then
        raise invalid_parameter_value using
            message = case findings when '{}' then 'the reading is empty' else format('findings %s are not a JSON object', left(findings::text, 200)) end,
            hint = 'Give a diagnosis, or findings such as {"BI-RADS": "4a"}, or both.';
    end if;
    insert into readings (collection, id, sha256, diagnosis, findings, signature)
    select n.collection, n.id, n.sha256, diagnosis, findings, note_text(signature, 'signature')
    from noted(record_reading.collection, record_reading.id, upload) n
    returning reading into added;
    return added;
end $$;
comment on function cbidr.record_reading is
    'Stores the caller''s own diagnosis and findings for a row or an upload, beside earlier ones. Returns the reading''s number.';

create or replace function cbidr_engine.drop_note(source regclass, kind text, number bigint) returns void
language plpgsql set search_path from current as $$
declare
    dropped boolean;
begin
    execute format('delete from %I where %I = $1 and collection = $2 and author = current_user returning true', kind || 's', kind)
    into dropped using number, (collection_of(source)).id;
    if dropped is null then
        raise no_data_found using
            message = format('you have no %s %s in %s', kind, number, source), hint = format('cbidr.%ss lists them with their authors.', kind);
    end if;
end $$;

create or replace function cbidr.drop_annotation(collection regclass, annotation bigint) returns void
language sql set search_path from current
return cbidr_engine.drop_note(collection, 'annotation', annotation);
comment on function cbidr.drop_annotation is 'Removes an annotation that the caller made.';

create or replace function cbidr.drop_reading(collection regclass, reading bigint) returns void
language sql set search_path from current
return cbidr_engine.drop_note(collection, 'reading', reading);
comment on function cbidr.drop_reading is 'Removes a reading that the caller recorded.';

create or replace view cbidr.annotations with (security_invoker) as
select a.annotation, c.source as collection, a.id, a.sha256, a.frame, a.region, a.text, a.author, a.signature, a.made
from cbidr_engine.annotations a join cbidr_engine.collections c on c.id = a.collection;
comment on view cbidr.annotations is 'The regions drawn on rows that you see, and on files that you uploaded.';

create or replace view cbidr.readings with (security_invoker) as
select r.reading, c.source as collection, r.id, r.sha256, r.diagnosis, r.findings, r.author, r.signature, r.made
from cbidr_engine.readings r join cbidr_engine.collections c on c.id = r.collection;
comment on view cbidr.readings is 'People''s own diagnoses and findings, for rows that you see and for files that you uploaded.';
