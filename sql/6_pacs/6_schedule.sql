-- When a link is looked at, and what a worker records of it.

create or replace function cbidr_engine.needs_sync(collection int) returns boolean
language sql stable
return exists (select from cbidr_engine.links l where l.collection = needs_sync.collection and l.asked is not null);

create or replace function cbidr_engine.needs_following(collection int) returns boolean
language sql stable
return exists (select from cbidr_engine.links l where l.collection = needs_following.collection and l.asked is null and l.next_sync <= now());

-- Starts a round if one is due. No row if the collection is no longer linked.
create or replace function cbidr_engine.begin_sync(collection int)
returns table (source oid, archive int, pacs text, listing text, asked timestamptz, round timestamptz)
language sql set search_path from current as $$
    update links l set round_started = clock_timestamp(), round_spent = '0', next_round = 'infinity', compared = null, doubt = null
    where l.collection = $1 and l.next_round <= now() and (l.asked is null or l.asked_fully);

    select c.source::oid, a.id, a.name, a.listing, l.asked, case when l.asked is null or l.asked_fully then l.round_started end
    from links l join archives a on a.id = l.archive join collections c on c.id = l.collection where l.collection = $1
$$;

-- The pauses grow with the time that the work took, so that a large or slow PACS is not kept busy.
-- `asked` is what begin_sync gave: a request that came later is still open.
create or replace function cbidr_engine.end_sync(
    collection int, asked timestamptz, spent interval, behind boolean, compared boolean, problem text, doubt text)
returns void
language sql set search_path from current as $$
    update links l
    set problem = $6, doubt = coalesce($7, l.doubt),
        synced = case when $6 is null and not $4 then now() else l.synced end,
        next_sync = now() + case when $6 is not null then least(greatest(10 * $3, '5 seconds'), '5 minutes')
                                 when $4 then '0' else greatest(a.poll_every, least(2 * $3, '1 minute')) end,
        round_spent = l.round_spent + $3,
        round_started = case when not $5 then l.round_started end,
        reconciled = case when $5 and l.round_started is not null then now() else l.reconciled end,  -- null: linked anew meanwhile
        next_round = least(l.next_round, case when $5 then now() + greatest(a.reconcile_every, least(50 * (l.round_spent + $3), '1 day')) end),
        asked = case when l.asked = $2 and ($6 is not null or $5 or not ($4 or l.asked_fully)) then null else l.asked end
    from archives a where a.id = l.archive and l.collection = $1
$$;

-- After a round, the rows that are left are in the PACS, so those that could not be had from it are read again.
create or replace function cbidr_engine.retry_causes(collection int, causes text[]) returns void
language plpgsql set search_path from current as $$
begin
    execute format('insert into %s select distinct id, ''image'' from %s where cause = any($1)', store('log', collection), store('skips', collection))
    using causes;
end $$;
