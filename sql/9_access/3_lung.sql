alter table cbidr_engine.reranks enable row level security;
create policy workers on cbidr_engine.reranks to cbidr_worker using (true);
create policy readers on cbidr_engine.reranks to cbidr_reader
    using (owner = current_user and exists (select from cbidr_engine.collections c where c.id = collection))
    with check (owner = current_user and cbidr_engine.may_rerank(reranks));

grant insert (collection, descriptor, like_id, like_upload, alpha, k, candidates) on cbidr_engine.reranks to cbidr_reader;
grant update (contour, detail) on cbidr_engine.reranks to cbidr_worker;
grant execute on function cbidr_engine.use_descriptor to cbidr_worker;
