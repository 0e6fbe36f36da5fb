-- Stored relevance feedback. Marks belong to one role and one query, which is a row or an upload.

create or replace function cbidr.mark(
    collection regclass, id bigint, relevant boolean default null, like_id bigint default null,
    like_upload bigint default null)
returns void
language plpgsql set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
begin
    if num_nonnulls(like_id, like_upload) <> 1 then
        raise invalid_parameter_value using
            message = format('the mark for row %s needs one query', id), hint = 'Give like_id or like_upload.';
    elsif like_upload is not null then
        perform clinical_of_upload(c, like_upload);
    end if;
    perform check_rows(c, array[id, coalesce(like_id, id)]);
    delete from marks m
    where (m.collection, m.owner, m.id) = (c.id, current_user, mark.id)
      and (m.like_id, m.like_upload) is not distinct from (mark.like_id, mark.like_upload);
    insert into marks (collection, like_id, like_upload, id, relevant)
    select c.id, like_id, like_upload, id, relevant where relevant is not null on conflict do nothing;
end $$;
comment on function cbidr.mark is 'Stores that a row is relevant to a query, or is not. Null removes the mark.';

create or replace function cbidr.marked(
    collection regclass, relevant boolean, like_id bigint default null, like_upload bigint default null)
returns bigint[]
language plpgsql stable set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
    ids bigint[];
begin
    execute format('select array(select s.%1$I::bigint from only %2$s s where s.%1$I = any($1) order by 1)', c.key, c.source)
    into ids using array(
        select m.id from marks m
        where (m.collection, m.owner, m.relevant) = (c.id, current_user, marked.relevant)
          and (m.like_id, m.like_upload) is not distinct from (marked.like_id, marked.like_upload));
    return ids;
end $$;
comment on function cbidr.marked is 'The rows that you marked as relevant to a query, or as not: for the arguments relevant and irrelevant.';
