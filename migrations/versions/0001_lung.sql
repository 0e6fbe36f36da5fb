-- Requests to score a search's best slices with the pair networks, and the answers. One goes with its job.
create table cbidr_engine.reranks (
    id bigint primary key references cbidr_engine.jobs on delete cascade,
    collection int not null references cbidr_engine.collections on delete cascade,
    owner name not null default current_user,
    descriptor int not null references cbidr_engine.descriptors on delete cascade,
    like_id bigint,
    like_upload bigint,
    alpha float8 not null check (alpha between 0 and 1),
    k int not null check (k >= 1),
    candidates bigint[] not null check (array_ndims(candidates) = 1),  -- in the search's order
    contour float8[],  -- for each candidate; null for one that could no longer be read
    detail float8[],
    check (num_nonnulls(like_id, like_upload) = 1)
);

create type cbidr.rescored as (rank int, id bigint, score float8, contour float8, detail float8, search_rank int);
