-- What a worker stores of a PACS's DICOMweb lists.

-- `counts` has each study's stated number of instances, or null. Without one, only a recent study is looked at again.
create or replace function cbidr_engine.note_studies(archive int, counts jsonb, recent boolean) returns void
language sql set search_path from current as $$
    merge into listed_studies s
    using (select key, value::int from jsonb_each_text($2)) given(uid, stated) on s.archive = $1 and s.study_uid = given.uid
    when matched and s.stated is distinct from given.stated then update set stated = given.stated, urgency = 1
    when matched and s.urgency is null and s.next_look <= now()
        and (s.instances is null or ($3 and s.instances is distinct from given.stated)) then update set urgency = 3
    when not matched then insert (archive, study_uid, stated, urgency) values ($1, given.uid, given.stated, 1)
$$;

create or replace function cbidr_engine.note_sweep(archive int, counts jsonb, swept bigint, pause interval) returns void
language sql set search_path from current as $$
    select note_studies($1, $2, false);
    update archives set swept = $3, next_sweep = now() + $4 where id = $1;
$$;

-- Also those that `counts` lacks: each is asked for by its UID, in case the list was cut.
create or replace function cbidr_engine.relist_studies(archive int, counts jsonb, since timestamptz) returns void
language sql set search_path from current as $$
    delete from listed_studies s where s.archive = $1 and s.instances = 0 and not $2 ? s.study_uid;
    select note_studies($1, $2, false);
    update listed_studies s set urgency = 2 where s.archive = $1 and (s.urgency is null or s.urgency = 3);
    update archives set studies_listed = $3 where id = $1;
$$;

create or replace function cbidr_engine.next_study(archive int, out uid text, out urgency int)
language sql stable set search_path from current as $$
    select study_uid, s.urgency from listed_studies s where s.archive = $1 and s.urgency is not null
    order by s.urgency, s.next_look limit 1
$$;

-- `instances` is a list of {sop_instance_uid, series_uid, tags}. Only a complete one removes the others.
create or replace function cbidr_engine.store_study(archive int, study text, instances jsonb, complete boolean, pause interval)
returns void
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
    update listed_studies s set urgency = null, instances = case when $4 then jsonb_array_length($3) end, next_look = now() + $5
    where (s.archive, s.study_uid) = ($1, $2);
$$;
