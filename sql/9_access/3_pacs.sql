-- Only cbidr's owner writes the PACS and their credentials, and only workers read the credentials.
do $$
declare
    name text;
begin
    foreach name in array array['archives', 'archive_secrets', 'listed_studies', 'listed_instances', 'links'] loop
        execute format('alter table cbidr_engine.%I enable row level security', name);
        execute format('create policy workers on cbidr_engine.%I to cbidr_worker using (true)', name);
    end loop;
end $$;

-- By grant too, since a role with BYPASSRLS passes every policy.
revoke select on cbidr_engine.archive_secrets from cbidr_reader;
grant select on cbidr_engine.archive_secrets to cbidr_worker;

-- Whoever reads a collection may need the address, to show its pictures.
create policy readers on cbidr_engine.archives for select to cbidr_reader
    using (cbidr_engine.is_allowed(quote_ident(current_user)::regrole, name) or exists (
        select from cbidr_engine.collections c join pg_class t on t.oid = c.source where cbidr_engine.is_allowed(t.relowner, name)));
-- A link's state can name any of its rows.
create policy readers on cbidr_engine.links for select to cbidr_reader
    using (cbidr_engine.may_read_all(collection));
create policy owners on cbidr_engine.links to cbidr_admin
    using ((select cbidr_engine.owns(c.source) from cbidr_engine.collections c where c.id = collection));
create policy allowed on cbidr_engine.links as restrictive for insert to cbidr_admin
    with check ((select cbidr_engine.is_allowed(quote_ident(current_user)::regrole, a.name) from cbidr_engine.archives a where a.id = archive));

revoke all on schema cbidr_pacs, cbidr_links from public;
grant usage on schema cbidr_pacs, cbidr_links to cbidr_reader;
grant create on schema cbidr_links to cbidr_admin;

revoke execute on function cbidr.link_pacs, cbidr.unlink_pacs, cbidr.sync_pacs from cbidr_reader;
grant execute on function cbidr.link_pacs, cbidr.unlink_pacs, cbidr.sync_pacs to cbidr_admin;
grant insert (collection, archive), delete, update (asked, asked_fully, next_round, taken, overlap, compared, more, unlisted)
    on cbidr_engine.links to cbidr_admin;

grant update on cbidr_engine.links to cbidr_worker;
grant update (studies_listed, swept, next_sweep) on cbidr_engine.archives to cbidr_worker;
grant insert, update, delete on cbidr_engine.listed_studies, cbidr_engine.listed_instances to cbidr_worker;
grant usage on sequence cbidr_engine.listing_numbers to cbidr_worker;
