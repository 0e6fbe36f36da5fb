-- Registering a PACS, which decides where workers connect. No message repeats a URL or a secret.

create or replace function cbidr_engine.check_pacs_administrator() returns void
language plpgsql stable as $$
begin
    if not owns('cbidr_engine.archives') then
        raise insufficient_privilege using
            message = format('role "%s" may not register or drop a PACS', current_user),
            hint = 'That is for the role that installed cbidr, its members, and superusers.';
    end if;
end $$;

create or replace function cbidr_engine.archive_named(pacs text) returns cbidr_engine.archives
language plpgsql stable set search_path from current as $$
declare
    a archives;
begin
    select * into a from archives where name = pacs;
    if to_regclass(instances_view(coalesce(pacs, '?'))) is null then
        raise undefined_object using
            message = format('no PACS "%s" is registered', pacs),
            hint = 'An administrator registers one with cbidr.register_pacs, or with cbidr pacs link --url.';
    elsif a.id is null or not is_allowed(quote_ident(current_user)::regrole, pacs) then
        raise insufficient_privilege using
            message = format('permission denied for PACS "%s"', pacs),
            hint = format('An administrator can run: GRANT SELECT ON %s TO %I;', instances_view(pacs), current_user);
    end if;
    return a;
end $$;

create or replace function cbidr.register_pacs(
    name text, url text, api text default 'dicomweb', username text default null, password text default null,
    token text default null, index jsonb default null, index_password text default null, instances regclass default null,
    poll_every interval default '1 second', reconcile_every interval default '30 seconds')
returns void
language plpgsql set search_path from current as $$
declare
    a archives;
    wrong record;
begin
    perform check_pacs_administrator();
    select * into wrong from (values
        (name ~ '^[a-z][a-z0-9_]{0,49}$', format('"%s" cannot name a PACS', name),
         'Use up to 50 small letters, digits and underscores, and start with a letter.'),
        (url ~ '^https?://([a-zA-Z0-9._-]+|\[[[:xdigit:]:.]+\])(:\d{1,5})?(/[a-zA-Z0-9._~%/-]*)?$', 'the URL is not a plain address',
         'Give http[s]://HOST[:PORT][/PATH], with no user, password or query in it.'),
        (api in ('dicomweb', 'orthanc'), format('unknown api "%s"', api), 'Give dicomweb, or orthanc for its REST API.'),
        (api <> 'orthanc' or index is not null, 'the api "orthanc" needs Orthanc''s index',
         'Give the index, or the URL of its DICOMweb root with the api dicomweb.'),
        (index is null or instances is null, 'both an index and a view of instances are given', 'Give one, or neither.'),
        (index is null or (jsonb_typeof(index) = 'object' and not index ? 'password'), 'the index is no object, or holds a password',
         'Give {"host", "port", "dbname", "user"}, and the password as index_password.'),
        (num_nonnulls(username, password) in (0, 2) and num_nonnulls(username, token) < 2 and coalesce(token, '!') ~ '^[!-~]+$',
         'the credentials are incomplete or malformed', 'Give a username with a password, or a token without spaces, or neither.'),
        (poll_every >= '1 second' and reconcile_every >= '1 second', 'a pause is shorter than a second',
         'poll_every and reconcile_every are intervals of a second or more.')
    ) as checks(holds, message, hint) where holds is not true;
    if found then
        raise invalid_parameter_value using message = wrong.message, hint = wrong.hint;
    end if;

    insert into archives as old (name, url, api, listing, poll_every, reconcile_every)
    values (name, rtrim(url, '/'), api, case when index is not null then 'index' when instances is not null then 'view' else 'dicomweb' end,
            poll_every, reconcile_every)
    on conflict on constraint archives_name_key do update
    set url = excluded.url, api = excluded.api, listing = excluded.listing,
        poll_every = excluded.poll_every, reconcile_every = excluded.reconcile_every
    returning * into a;
    -- Earlier credentials never go to a new address.
    delete from archive_secrets where archive = a.id;
    insert into archive_secrets values (a.id, username, password, token);
    delete from listed_studies where archive = a.id and a.listing <> 'dicomweb';

    -- The view stays throughout, and with it the grants and the links.
    perform write_instances_view(a, listed_sql(a.id));
    perform drop_index_link(a);
    if index is not null then
        perform create_index_link(a, index, index_password);
        perform check_orthanc_schema(a.id);
        perform write_instances_view(a, orthanc_sql(a.id));
    elsif instances is not null then
        perform write_instances_view(a, supplied_sql(instances));
    end if;
    update links set taken = null, overlap = null, next_sync = '-infinity', next_round = '-infinity' where archive = a.id;
end $$;
comment on function cbidr.register_pacs is
    'Lets workers contact a PACS, and shows its instances in the view cbidr_pacs.NAME. A known name is registered anew.';

create or replace function cbidr.drop_pacs(name text) returns void
language plpgsql set search_path from current as $$
declare
    a archives;
    linked text;
begin
    perform check_pacs_administrator();
    a := archive_named(name);
    perform forget_dropped_tables();
    select string_agg(c.source::text, ', ') into linked from links l join collections c on c.id = l.collection where l.archive = a.id;
    if linked is not null then
        raise dependent_objects_still_exist using
            message = format('PACS "%s" is linked to %s', name, linked), hint = 'First run cbidr.unlink_pacs on each.';
    end if;
    execute format('drop view %s', instances_view(name));
    perform drop_index_link(a);
    delete from archives where id = a.id;
end $$;
comment on function cbidr.drop_pacs is 'Forgets a PACS, its credentials and its view. Rows that refer to it keep their descriptors.';

-- Where the references in a table lead: nowhere, unless its owner is allowed that PACS.
-- The credentials are null for all but workers.
create or replace function cbidr_engine.archive_for(source regclass, pacs text)
returns table (name text, url text, api text, username text, password text, token text)
language plpgsql stable set search_path from current as $$
declare
    archive_id int;
begin
    select a.id, a.name, a.url, a.api into archive_id, name, url, api
    from archives a where a.name = pacs and is_allowed((select relowner from pg_class where oid = source), a.name);
    if not found then
        return;
    elsif has_table_privilege('cbidr_engine.archive_secrets', 'select') then
        select s.username, s.password, s.token into username, password, token from archive_secrets s where s.archive = archive_id;
    end if;
    return next;
end $$;
