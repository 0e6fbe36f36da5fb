-- Scoring a search's best slices again with the pair networks. The caller chooses them; the worker only scores.

create or replace function cbidr_engine.most_reranked() returns int
language sql immutable parallel safe
return 500;

create or replace function cbidr_engine.has_pair_networks(d cbidr_engine.descriptors) returns boolean
language sql immutable parallel safe
return coalesce(d.recipe @> '{"method": "wssln", "part": "both"}', false);

-- The worker sees every row and upload, so a request may name only those that its caller sees.
create or replace function cbidr_engine.may_rerank(r cbidr_engine.reranks) returns boolean
language plpgsql stable set search_path from current as $$
declare
    c collection := collection_by_id(r.collection);
    all_visible boolean;
begin
    execute format('select not exists (select from unnest($1) as named(id) '
                   'where not exists (select from only %s s where s.%I = named.id))', c.source, c.key)
    into all_visible using r.candidates || array_remove(array[r.like_id], null);
    return all_visible and cardinality(r.candidates) <= most_reranked()
       and exists (select from descriptors d where d.id = r.descriptor and d.collection = c.id
                     and has_pair_networks(d) and may_read(c.id, descriptor_roles(d), false))
       and (r.like_upload is null or exists (
            select from uploads u where u.id = r.like_upload and u.collection = c.id and u.owner = current_user));
end $$;

create or replace trigger queue before insert on cbidr_engine.reranks
for each row execute function cbidr_engine.queue_request('rerank');

-- The one named; else the collection's own, or else its first that has them.
create or replace function cbidr_engine.descriptor_with_pairs(c cbidr_engine.collection, name text)
returns cbidr_engine.descriptors
language plpgsql stable as $$
declare
    d descriptors;
begin
    if name is not null then
        d := descriptor_of(c, name);
    else
        select * into d from descriptors x where x.collection = c.id and x.state = 'active' and has_pair_networks(x)
        order by x.name is distinct from c.settings->>'descriptor', x.place limit 1;
    end if;
    if not has_pair_networks(d) then
        raise object_not_in_prerequisite_state using
            message = format('%s has no pair networks', coalesce('descriptor "' || name || '"', c.source::text)),
            hint = format('They belong to the main descriptor that this makes: cbidr train %s wssln', c.source);
    end if;
    return d;
end $$;

create or replace function cbidr_engine.submit_rerank(
    source regclass, like_id bigint, like_upload bigint, alpha float8, k int, candidates int, clinical jsonb,
    weights float8[], descriptor text, distance text, among bigint[], filter jsonb, group_by text, same_patient boolean,
    relevant bigint[], irrelevant bigint[])
returns bigint
language plpgsql set search_path from current as $$
declare
    c collection := collection_of(source);
    d descriptors := descriptor_with_pairs(c, descriptor);
    request bigint;
begin
    alpha := coalesce(alpha, 0.5);
    k := coalesce(k, 10);
    candidates := coalesce(candidates, greatest(k, 30));
    if num_nonnulls(like_id, like_upload) <> 1 then
        raise invalid_parameter_value using
            message = 'the pair networks need one query image', hint = 'Give one of like_id and like_upload.';
    elsif alpha not between 0 and 1 then
        raise invalid_parameter_value using
            message = format('alpha is %s', alpha), hint = 'Give the contour''s share of the score, from 0 to 1.';
    elsif k < 1 or candidates not between k and most_reranked() then
        raise invalid_parameter_value using
            message = format('k is %s, of %s candidates', k, candidates),
            hint = format('Keep to 1 <= k <= candidates <= %s.', most_reranked());
    end if;
    insert into reranks (collection, descriptor, like_id, like_upload, alpha, k, candidates)
    values (c.id, d.id, like_id, like_upload, alpha, k, array(
        select found.id
        from cbidr.search(source, like_id => like_id, like_upload => like_upload, clinical => clinical, weights => weights,
                          k => candidates, descriptor => d.name, distance => distance, among => among, filter => filter,
                          group_by => group_by, same_patient => same_patient, relevant => relevant, irrelevant => irrelevant) found
        order by found.rank))
    returning id into request;
    return request;
end $$;

create or replace procedure cbidr.rerank(
    collection regclass, like_id bigint default null, like_upload bigint default null, alpha float8 default 0.5,
    k int default 10, candidates int default null, clinical jsonb default null, weights float8[] default null,
    descriptor text default null, distance text default null, among bigint[] default null, filter jsonb default null,
    group_by text default null, same_patient boolean default false, relevant bigint[] default null,
    irrelevant bigint[] default null, timeout interval default '2 minutes', inout job bigint default null)
language plpgsql as $$
begin
    call cbidr_engine.require_top_level('rerank');
    perform cbidr_engine.require_worker();
    job := cbidr_engine.submit_rerank(collection, like_id, like_upload, alpha, k, candidates, clinical, weights,
                                      descriptor, distance, among, filter, group_by, same_patient, relevant, irrelevant);
    call cbidr.wait(collection, job, timeout);
end $$;
comment on procedure cbidr.rerank is
    'Has the pair networks score the best lung CT slices of a search; gives the job for cbidr.reranked.';

create or replace function cbidr.reranked(collection regclass, job bigint) returns setof cbidr.rescored
language plpgsql stable rows 10 set search_path from current as $$
declare
    c cbidr_engine.collection := collection_of(collection);
    r reranks;
begin
    select * into r from reranks x where x.id = job and x.collection = c.id and x.owner = current_user;
    if not found then
        raise no_data_found using
            message = format('you have no re-ranking %s for %s', job, collection),
            hint = 'It belongs to one role and one collection, and is kept for a day. CALL cbidr.rerank again.';
    elsif r.contour is null then
        raise object_not_in_prerequisite_state using
            message = format('re-ranking %s is not done', job), hint = format('CALL cbidr.wait(%L, %s);', collection, job);
    end if;
    return query execute format($sql$
        select (row_number() over (order by score desc, n))::int, id, score, contour, detail, n::int
        from unnest($1, $2, $3) with ordinality as scored(id, contour, detail, n),
             lateral (select $4 * contour + (1 - $4) * detail) as weighted(score)
        where score is not null and exists (select from only %s s where s.%I = scored.id)
        order by 1 limit $5
        $sql$, c.source, c.key)
    using r.candidates, r.contour, r.detail, r.alpha, r.k;
end $$;
comment on function cbidr.reranked is 'The answer of cbidr.rerank, by alpha * contour + (1 - alpha) * detail.';
