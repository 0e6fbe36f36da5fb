-- The view of a PACS's instances, which has the same columns wherever the list comes from.

create or replace function cbidr_engine.instances_view(pacs text) returns text
language sql stable
return format('cbidr_pacs.%I', pacs);

create or replace function cbidr_engine.is_allowed(role oid, pacs text) returns boolean
language sql stable
return coalesce(has_table_privilege(role, to_regclass(cbidr_engine.instances_view(pacs)), 'select'), false);

-- CASE, because postgres_fdw cannot send NULLIF to the other server.
create or replace function cbidr_engine.tag_text(value text) returns text
language sql immutable parallel safe
return case when btrim(value) <> '' then btrim(value) end;

create or replace function cbidr_engine.tag_date(value text) returns date
language sql stable parallel safe
return case when value ~ '^\d{8} *$' and pg_input_is_valid(value, 'date') then value::date end;

create or replace function cbidr_engine.tag_sex(value text) returns text
language sql immutable parallel safe
return case when upper(btrim(value)) in ('F', 'M', 'O', 'FEMALE', 'MALE', 'OTHER') then upper(left(btrim(value), 1)) end;

-- In years, by the rules that import applies to a file's header: what anonymisers leave behind is no age.
create or replace function cbidr_engine.age_at_study(stated text, born date, seen date) returns float8
language sql stable parallel safe
return case
    when stated ~* '^ *\d{1,3} ?[ymwd]? *$' and stated ~* '[1-9mwd]' then round(
        substring(stated from '\d+')::numeric
        / case upper(right(btrim(stated), 1)) when 'M' then 12 when 'W' then 365.25 / 7 when 'D' then 365.25 else 1 end, 3)
    when born < seen and born > '1901-01-01' then coalesce(
        nullif(extract(year from age(seen::timestamp, born::timestamp)), 0), round((seen - born) / 365.25, 3)) end;

-- `raw` is a query with the UIDs, seq, version, and the other values as DICOM spells them.
create or replace function cbidr_engine.tidied_sql(raw text) returns text
language sql stable
return format($sql$
    select tag_text(patient_id) as patient_id, study_uid, series_uid, sop_instance_uid,
           tag_text(accession_number) as accession_number, tag_date(study_date) as study_date,
           tag_text(modality) as modality, tag_text(body_part) as body_part, tag_sex(sex) as sex,
           age_at_study(age, tag_date(birth_date), tag_date(study_date)) as age, seq, version, orthanc_id
    from (%s) raw
    $sql$, raw);

create or replace function cbidr_engine.listed_sql(archive int) returns text
language sql stable
return cbidr_engine.tidied_sql(format($sql$
    select study_uid, series_uid, sop_instance_uid, seq, null as version, null as orthanc_id,
           tags->>'PatientID' as patient_id, tags->>'AccessionNumber' as accession_number, tags->>'StudyDate' as study_date,
           tags->>'Modality' as modality, tags->>'BodyPartExamined' as body_part, tags->>'PatientSex' as sex,
           tags->>'PatientAge' as age, tags->>'PatientBirthDate' as birth_date
    from listed_instances where archive = %s
    $sql$, archive));

create or replace function cbidr_engine.supplied_sql(instances regclass) returns text
language plpgsql stable as $$
declare
    needed text[] := '{patient_id,study_uid,series_uid,sop_instance_uid,accession_number,study_date,modality,body_part,sex,age,seq,version}';
    lacking text := (select string_agg(name, ', ') from unnest(needed) name where not has_column(instances, name));
begin
    if lacking is not null then
        raise undefined_column using
            message = format('%s lacks the columns %s', instances, lacking),
            hint = format('A view of instances has %s. All but the UIDs and seq may be null.', array_to_string(needed, ', '));
    end if;
    return format('select * from %s', instances);
end $$;

create or replace function cbidr_engine.has_column(relation regclass, name text) returns boolean
language sql stable
return exists (select from pg_attribute where attrelid = relation and attname = name and attnum > 0 and not attisdropped);

-- A reference ends in the version, so that a file stored again under its UID is described again.
-- The barrier keeps a reader's functions from the rows of other PACS, which share the table of listed instances.
-- A reader's ORDER BY does not pass it either, so the view has its own for reading a page.
create or replace function cbidr_engine.write_instances_view(a cbidr_engine.archives, query text) returns void
language plpgsql as $$
begin
    execute format($sql$
        create or replace view %s with (security_barrier = %s) as
        select patient_id::text, study_uid::text, series_uid::text, sop_instance_uid::text, accession_number::text,
               study_date::date, modality::text, body_part::text, sex::text, age::float8, seq::bigint, version::text,
               %L || %s || coalesce('#' || version, '') as image
        from (%s) instances %s
        $sql$, instances_view(a.name), (a.listing = 'dicomweb')::text, 'pacs://' || a.name || '/',
        case when a.api = 'orthanc' then 'orthanc_id' else $path$study_uid || '/' || series_uid || '/' || sop_instance_uid$path$ end,
        query, case when a.listing = 'dicomweb' then 'order by seq' end);
end $$;
