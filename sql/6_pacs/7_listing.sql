-- What a worker stores of a PACS's DICOMweb lists.

-- `counts` has each study's stated number of instances, or null.
create or replace function cbidr_engine.note_studies(archive int, counts jsonb) returns void
language sql set search_path from current as $$
    merge into listed_studies s
    using jsonb_each_text($2) stated on s.archive = $1 and s.study_uid = stated.key
    when matched and s.urgency is distinct from 1 and (s.instances = stated.value::int) is not true then update set urgency = 1
    when not matched then insert (archive, study_uid, urgency) values ($1, stated.key, 1)
$$;

-- Also those that the list lacks: each is asked for by its UID, in case the list was cut.
create or replace function cbidr_engine.relist_studies(archive int, since timestamptz) returns void
language sql set search_path from current as $$
    update listed_studies s set urgency = 2 where s.archive = $1 and s.urgency is null;
    update archives set studies_listed = $2 where id = $1;
$$;

create or replace function cbidr_engine.next_study(archive int) returns text
language sql stable set search_path from current as $$
    select study_uid from listed_studies s where s.archive = $1 and s.urgency is not null order by s.urgency limit 1
$$;

-- `instances` is a list of {sop_instance_uid, series_uid, tags}. Only a complete one removes the others.
create or replace function cbidr_engine.store_study(archive int, study text, instances jsonb, complete boolean) returns void
language sql set search_path from current as $$
    merge into listed_instances i
    using jsonb_to_recordset($3) as given(sop_instance_uid text, series_uid text, tags jsonb)
    on (i.archive, i.study_uid, i.sop_instance_uid) = ($1, $2, given.sop_instance_uid)
    when matched and (i.series_uid, i.tags) <> (given.series_uid, given.tags)
        then update set series_uid = given.series_uid, tags = given.tags, seq = default
    when not matched then insert values ($1, $2, given.sop_instance_uid, given.series_uid, given.tags);

    delete from listed_instances i
    where $4 and (i.archive, i.study_uid) = ($1, $2)
      and i.sop_instance_uid not in (select jsonb_array_elements($3)->>'sop_instance_uid');
    update listed_studies s set urgency = null, instances = case when $4 then jsonb_array_length($3) end
    where (s.archive, s.study_uid) = ($1, $2);
    delete from listed_studies s where (s.archive, s.study_uid) = ($1, $2) and s.instances = 0;
$$;
