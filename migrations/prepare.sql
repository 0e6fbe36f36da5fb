-- Runs first in every install and upgrade: the release, pgvector, the roles, and the path that functions keep.
do $$
declare
    role text;
    vector_schema regnamespace;
    installing text := current_setting('cbidr.installing');  -- 'cbidr REVISION DIGEST VERSION'
    expected text := nullif(current_setting('cbidr.upgrading_from', true), '');
    installed text;
    revision text;
begin
    perform pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('cbidr upgrade'));
    if current_setting('server_version_num')::int < 160000 then
        raise feature_not_supported using
            message = format('PostgreSQL %s is too old for cbidr', current_setting('server_version')),
            hint = 'Use PostgreSQL 16 or later.';
    end if;
    select obj_description(oid, 'pg_namespace') into installed from pg_namespace where nspname = 'cbidr_engine';
    revision := coalesce(split_part(installed, ' ', 2), 'none');
    if (revision, regexp_match(installed, ' (\d+)\.(\d+)\.(\d+)')::int[])
            > (split_part(installing, ' ', 2), regexp_match(installing, ' (\d+)\.(\d+)\.(\d+)')::int[]) and installed is not null then
        raise object_not_in_prerequisite_state using
            message = format('this database holds a later release of cbidr (%s)', installed), hint = 'Upgrade the cbidr package.';
    elsif revision <> expected then
        raise object_not_in_prerequisite_state using
            message = format('this script is for revision %s of cbidr, and the database has %s', expected, revision),
            hint = format('Use the output of: cbidr db script%s', ' --from ' || nullif(revision, 'none'));
    end if;

    if not exists (select from pg_extension where extname = 'vector') then
        begin
            create extension vector;
        exception when insufficient_privilege then
            raise insufficient_privilege using
                message = format('pgvector is not installed in database "%s"', current_database()),
                hint = 'Have an administrator run CREATE EXTENSION vector; there.';
        end;
    end if;
    select extnamespace into vector_schema from pg_extension
    where extname = 'vector' and string_to_array(extversion, '.')::int[] >= '{0,7}';
    if not found then
        raise feature_not_supported using
            message = 'this pgvector is too old for cbidr',
            hint = 'Install pgvector 0.7 or later, and run ALTER EXTENSION vector UPDATE;';
    end if;

    foreach role in array array['cbidr_reader', 'cbidr_writer', 'cbidr_worker', 'cbidr_admin'] loop
        continue when to_regrole(role) is not null;
        begin
            execute format('create role %I', role);
            if role <> 'cbidr_reader' then
                execute format('grant %I to %I',
                    case role when 'cbidr_admin' then 'cbidr_writer' else 'cbidr_reader' end, role);
            end if;
        exception
            when duplicate_object or unique_violation then null;  -- made meanwhile for another database
            when insufficient_privilege then
                raise insufficient_privilege using
                    message = format('role "%s" does not exist, and "%s" may not create it', role, current_user),
                    hint = 'Have an administrator run: CREATE ROLE cbidr_reader; '
                        'CREATE ROLE cbidr_writer IN ROLE cbidr_reader; '
                        'CREATE ROLE cbidr_worker IN ROLE cbidr_reader; '
                        'CREATE ROLE cbidr_admin IN ROLE cbidr_writer;';
        end;
    end loop;

    -- On Citus, all but the roles stay on the coordinator. A revision that alters a distributed table must switch this on.
    perform set_config('citus.enable_ddl_propagation', 'off', true);
    if to_regnamespace('cbidr_engine') is null then
        create schema cbidr_engine;
    end if;
    if not has_schema_privilege('cbidr_reader', vector_schema::oid, 'usage') then
        execute format('grant usage on schema %s to cbidr_reader', vector_schema);
    end if;
    perform set_config('search_path', format('pg_catalog, cbidr_engine, %s, pg_temp', vector_schema), true);
    -- Functions may then call those of later files.
    perform set_config('check_function_bodies', 'off', true);
    perform set_config('client_min_messages', 'warning', true);
end $$;
