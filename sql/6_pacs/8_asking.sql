-- For a PACS or RIS that asks through a database link: it knows UIDs, and none of cbidr's or pgvector's types.

create or replace function cbidr.similar_instances(
    collection regclass, like_uid text, k int default 10, clinical jsonb default null, weights float8[] default null,
    descriptor text default null, filter jsonb default null, group_by text default null, same_patient boolean default false)
returns table (rank int, sop_instance_uid text, series_uid text, study_uid text, score float8)
language plpgsql stable rows 10 set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
    like_id bigint;
begin
    perform column_facts(c.source, 'sop_instance_uid');
    execute format('select %1$I from only %2$s where sop_instance_uid = $1 order by %1$I limit 1', c.key, c.source) into like_id using like_uid;
    if like_id is null then
        raise no_data_found using
            message = format('%s has no instance "%s"', collection, like_uid),
            hint = 'It may not meet the link''s condition, or not have been taken yet; cbidr.pacs_links shows the last sync.';
    end if;
    return query execute format($sql$
        select m.rank, s.sop_instance_uid::text, %s::text, %s::text, m.score
        from cbidr.search($1, like_id => $2, k => $3, clinical => $4, weights => $5, descriptor => $6, filter => $7,
                          group_by => $8, same_patient => $9) m
        join only %s s on s.%I = m.id order by m.rank
        $sql$, case when has_column(c.source, 'series_uid') then 's.series_uid' else 'null' end,
        case when has_column(c.source, 'study_uid') then 's.study_uid' else 'null' end, c.source, c.key)
    using collection, like_id, k, clinical, weights, descriptor, filter, group_by, same_patient;
end $$;
comment on function cbidr.similar_instances is 'cbidr.search by SOP Instance UID, giving UIDs and scores in built-in types only.';
