-- What the meta-learner holds tells of every row and column.
do $$
declare
    name text;
begin
    foreach name in array array['meta_learners', 'hit_ratios', 'learned'] loop
        execute format('alter table cbidr_engine.%1$I enable row level security;'
                       'grant insert, update, delete on cbidr_engine.%1$I to cbidr_worker;'
                       'create policy workers on cbidr_engine.%1$I to cbidr_worker using (true)', name);
    end loop;
end $$;

create policy readers on cbidr_engine.meta_learners for select to cbidr_reader
    using (cbidr_engine.may_read_all(collection));
create policy readers on cbidr_engine.hit_ratios for select to cbidr_reader
    using (collection in (select m.collection from cbidr_engine.meta_learners m));
create policy readers on cbidr_engine.learned for select to cbidr_reader
    using (collection in (select m.collection from cbidr_engine.meta_learners m));
