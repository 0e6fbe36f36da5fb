-- What the worker reads and writes to keep the ELM current.

-- A new descriptor joins once the rows have it: features that were chosen before would never be its.
create or replace function cbidr_engine.learning_for(collection int) returns jsonb
language sql stable set search_path from current as $$
    select jsonb_build_object(
        'descriptors', array(select d.id from untrained_descriptors($1) d
                             where m.learned_for->'descriptors' @> to_jsonb(d.id) or (d.queued and not is_arriving($1))),
        'association', association($1), 'relearn_after', coalesce(c.configured->'relearn_after', '100'))
    from collections c left join meta_learners m on m.collection = c.id where c.id = $1
$$;

-- The labelled rows that the ELM has not learned as they are now. One that is still to be described must wait.
create or replace function cbidr_engine.unlearned(collection int, at_most int) returns table (id bigint, label text)
language plpgsql stable set search_path from current as $$
declare
    c cbidr_engine.collection := collection_for_worker(collection);
begin
    return query execute format($sql$
        select s.%1$I::bigint, %2$s from only %3$s s
        where s.%1$I is not null and %2$s is not null
          and not exists (select from learned l where l.collection = $1 and l.id = s.%1$I and not l.stale)
          and not exists (select from %4$s p where p.id = s.%1$I) and not exists (select from %5$s l where l.id = s.%1$I)
        order by 1 limit $2
        $sql$, c.key, label_sql(c), c.source, store('pending', c.id), store('log', c.id))
    using collection, at_most;
end $$;

-- Puts the model to use. `rows` are those that it has just learned; with `anew`, it knows no others.
create or replace function cbidr_engine.store_elm(
    collection int, parameters jsonb, tensors bytea, hidden vector[], outputs vector[], rows jsonb, anew boolean)
returns void
language plpgsql set search_path from current as $$
declare
    model bigint;
begin
    insert into models (collection, kind, version, parameters, tensors)
    select $1, 'elm', 1 + coalesce(max(m.version), 0), $2, $3 from models m where m.collection = $1 and m.kind = 'elm'
    returning id into model;
    perform add_model_array(model, 'hidden', hidden), add_model_array(model, 'outputs', outputs), use_model(model);
    delete from learned l where l.collection = $1 and (anew or l.stale);
    insert into learned select $1, x.* from jsonb_to_recordset(rows) as x(id bigint, label text, features real[]);
end $$;

create or replace function cbidr_engine.drop_elm(collection int) returns void
language sql set search_path from current as $$
    delete from learned l where l.collection = $1;
    delete from models m where m.collection = $1 and m.kind = 'elm';
$$;

-- `waiting` labelled rows are left for later. The count of changes cannot grow more slowly than theirs.
create or replace function cbidr_engine.note_learning(collection int, learned_for jsonb, waiting int) returns void
language sql set search_path from current as $$
    update meta_learners m
    set learned_for = $2, learn_at = m.changes + case when is_arriving($1) then 0 else ($2->>'relearn_after')::int - $3 end
    where m.collection = $1
$$;
