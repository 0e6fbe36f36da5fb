-- The link to the index that Orthanc's PostgreSQL plug-in keeps.

create or replace function cbidr_engine.index_table(archive int, name text) returns text
language sql stable
return format('cbidr_pacs.%I', '_' || archive || '_' || name);

create or replace function cbidr_engine.index_tables() returns table (name text, columns text)
language sql immutable as $$
    values ('globalproperties', 'property int, value text'),
           ('resources', 'internalid bigint, resourcetype int, publicid text, parentid bigint'),
           ('maindicomtags', 'id bigint, taggroup int, tagelement int, value text'),
           ('attachedfiles', 'id bigint, filetype int, uuid text, uncompressedhash text')
$$;

create or replace function cbidr_engine.options_sql(options jsonb) returns text
language sql stable
return coalesce('options (' || (select string_agg(format('%I %L', key, value), ', ') from jsonb_each_text(jsonb_strip_nulls(options))) || ')', '');

create or replace function cbidr_engine.drop_index_link(a cbidr_engine.archives) returns void
language plpgsql set client_min_messages = warning as $$
declare
    server text := 'cbidr_pacs_' || a.name;
    mapped text;
begin
    execute format('drop view if exists %s; drop foreign table if exists %s',
                   index_table(a.id, 'revision'), (select string_agg(index_table(a.id, name), ', ') from index_tables()));
    for mapped in select usename from pg_user_mappings where srvname = server loop
        execute format('drop user mapping for %I server %I', mapped, server);
    end loop;
    execute format('drop server if exists %I', server);  -- no CASCADE: a user may have put foreign tables of their own on it
end $$;

-- `index` holds libpq's connection parameters, and "schema".
create or replace function cbidr_engine.create_index_link(a cbidr_engine.archives, index jsonb, password text) returns void
language plpgsql as $$
declare
    server text := 'cbidr_pacs_' || a.name;
    t record;
begin
    if not exists (select from pg_foreign_data_wrapper where fdwname = 'postgres_fdw' and has_foreign_data_wrapper_privilege(oid, 'usage')) then
        begin
            create extension postgres_fdw schema cbidr_pacs;
        exception when insufficient_privilege or duplicate_object or feature_not_supported or undefined_file then
            raise object_not_in_prerequisite_state using
                message = format('role "%s" cannot use postgres_fdw in database "%s"', current_user, current_database()),
                hint = format('Have an administrator run CREATE EXTENSION IF NOT EXISTS postgres_fdw; GRANT USAGE ON FOREIGN DATA WRAPPER '
                              'postgres_fdw TO %I; or leave the index out, and list the PACS over DICOMweb.', current_user);
        end;
    end if;
    begin
        execute format('create server %1$I foreign data wrapper postgres_fdw %2$s; create user mapping for current_user server %1$I %3$s',
            server, options_sql('{"fetch_size": 2000}' || (index - '{user,schema}'::text[]) || '{"updatable": false, "truncatable": false}'),
            options_sql(jsonb_build_object('user', index->'user', 'password', password)));
    exception when others or query_canceled then
        -- Raised anew, since the original's context quotes the statement with the password.
        raise using errcode = sqlstate, message = sqlerrm, hint = 'index takes the server options of postgres_fdw, "user" and "schema".';
    end;
    for t in select * from index_tables() loop
        execute format('create foreign table %s (%s) server %I options (schema_name %L, table_name %L)',
                       index_table(a.id, t.name), t.columns, server, coalesce(index->>'schema', 'public'), t.name);
    end loop;
    -- Through a view, workers use the administrator's mapping and never see its password.
    execute format($sql$
        create view %1$s as
        select min(value) filter (where property = 1) as version, min(value) filter (where property = 4) as revision
        from %2$s where property in (1, 4);
        grant select on %1$s to cbidr_worker
        $sql$, index_table(a.id, 'revision'), index_table(a.id, 'globalproperties'));
end $$;

-- Run before each sync too, since Orthanc may have been upgraded.
create or replace function cbidr_engine.check_orthanc_schema(archive int) returns void
language plpgsql set search_path from current as $$
declare
    version text;
    revision text;
    detail text;
    pacs text := (select name from archives where id = archive);
begin
    begin
        execute format('select version, revision from %s', index_table(archive, 'revision')) into version, revision;
    exception
        when undefined_table or undefined_column then null;
        when connection_exception then
            get stacked diagnostics detail = pg_exception_detail;
            raise connection_failure using
                message = format('the index of PACS "%s" cannot be reached: %s', pacs, coalesce(nullif(detail, ''), sqlerrm)),
                hint = 'Check that its server is running, and the connection parameters.';
    end;
    if (version = '6' and revision in ('1', '2', '3', '4', '5', '6', '10')) is not true then
        raise feature_not_supported using
            message = format('the index of PACS "%s" has an unknown schema: %s', pacs,
                             coalesce('version ' || version || ', revision ' || revision, 'it is not Orthanc''s')),
            hint = 'cbidr knows Orthanc''s version 6, revisions 1 to 6 and 10. Register the PACS without its index, '
                   'so that it is listed over DICOMweb, or with a view of your own.';
    end if;
end $$;

-- Values come from maindicomtags, since dicomidentifiers changes their case and drops characters.
-- seq is the instance's own number, which is new whenever it is stored. The table `changes` can be emptied at any time.
create or replace function cbidr_engine.orthanc_sql(archive int) returns text
language sql stable
return (
    select cbidr_engine.tidied_sql(format($sql$
        select instance.internalid as seq, instance.publicid as orthanc_id,
               coalesce(nullif(file.uncompressedhash, ''), file.uuid) as version, %1$s
        from %2$s instance
        left join %2$s series on series.internalid = instance.parentid
        left join %3$s file on file.id = instance.internalid and file.filetype = 1
        %4$s
        where instance.resourcetype = 3
        $sql$, string_agg(format('%1$I.value as %1$I', name), ', '),
        cbidr_engine.index_table(archive, 'resources'), cbidr_engine.index_table(archive, 'attachedfiles'),
        string_agg(format('left join %1$s %2$I on %2$I.id = %3$s and %2$I.taggroup = %4$s and %2$I.tagelement = %5$s',
                          cbidr_engine.index_table(archive, 'maindicomtags'), name, owner, tag >> 16, tag & 0xffff), ' ')))
    from (values
        ('sop_instance_uid', 'instance.internalid', 0x0008_0018),
        ('series_uid', 'instance.parentid', 0x0020_000e),
        ('modality', 'instance.parentid', 0x0008_0060),
        ('body_part', 'instance.parentid', 0x0018_0015),
        ('study_uid', 'series.parentid', 0x0020_000d),
        ('study_date', 'series.parentid', 0x0008_0020),
        ('accession_number', 'series.parentid', 0x0008_0050),
        ('patient_id', 'series.parentid', 0x0010_0020),
        ('birth_date', 'series.parentid', 0x0010_0030),
        ('sex', 'series.parentid', 0x0010_0040),
        ('age', 'series.parentid', 0x0010_1010)
    ) as tags(name, owner, tag));
