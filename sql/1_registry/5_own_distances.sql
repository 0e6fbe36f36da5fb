-- A user's own SQL function as a distance.

-- Users' code never runs with more rights than its owner has. SECURITY DEFINER would not ensure that, since the function
-- could change the caller's search_path. The role that installed cbidr is trusted, as it owns the rest of the code.
create or replace function cbidr_engine.own_distance_function(known cbidr_engine.distances) returns text
language plpgsql stable parallel safe as $$
declare
    installer oid := (select nspowner from pg_namespace where nspname = 'cbidr_engine');
    f record;
begin
    select oid::regprocedure::text as signature, proowner into f
    from pg_proc where oid = to_regprocedure(known.function || '(vector, vector)') and prorettype = 'float8'::regtype;
    if not found then
        raise undefined_function using
            message = format('the function %s of distance "%s" is gone', known.function, known.name),
            hint = 'Create it again, or remove the distance with cbidr.drop_distance.';
    elsif not (pg_has_role(f.proowner, current_user, 'usage') or pg_has_role(f.proowner, installer, 'usage')) then
        raise insufficient_privilege using
            message = format('distance "%s" would run the code of role %s with your rights', known.name, f.proowner::regrole),
            hint = format('An administrator who has read it can run: ALTER FUNCTION %s OWNER TO %s;', f.signature, installer::regrole);
    end if;
    return known.function;
end $$;

-- What a user's function gives is checked, since NaN or a negative value would spoil every score.
create or replace function cbidr_engine.checked_distance(value float8, distance text) returns float8
language plpgsql immutable parallel safe as $$
begin
    if (value between 0 and 1e150) is not true then
        raise data_exception using
            message = format('distance "%s" gave %s', distance, coalesce(value::text, 'null')),
            hint = 'Its function must give a finite number, 0 or more, for every two vectors.';
    end if;
    return case when value < 1e-100 then 0 else value end;
end $$;

-- SQL for the distance between the vectors `a` and `b`.
create or replace function cbidr_engine.distance_sql(distance text, a text, b text) returns text
language plpgsql stable parallel safe as $$
declare
    known distances := distance_named(distance);
begin
    return case when known.owner is null then format('%s(%s, %s)', known.function, a, b)
                else format('cbidr_engine.checked_distance(%s(%s, %s), %L)', own_distance_function(known), a, b, distance) end;
end $$;

create or replace function cbidr.add_distance(name text, function regproc, metric boolean default false) returns void
language plpgsql set search_path from current as $$
declare
    qualified text := (
        select format('%s.%I', pronamespace::regnamespace, proname) from pg_proc
        where oid = add_distance.function and prokind = 'f' and not proretset and prorettype = 'float8'::regtype
          and pronargs = 2 and proargtypes[0] = 'vector'::regtype and proargtypes[1] = 'vector'::regtype);
begin
    if qualified is null then
        raise invalid_function_definition using
            message = format('%s cannot be a distance', function), hint = 'It must take two vectors and return float8.';
    elsif (name ~ '^[a-z][a-z0-9_]{0,62}$') is not true or name in ('topsis', 'sum', 'rank') then
        raise invalid_name using
            message = format('a distance cannot be called "%s"', name), hint = 'Use small letters, digits and underscores.';
    end if;
    delete from distances d where d.name = add_distance.name and d.owner is not null;
    insert into distances (name, function, metric, owner) values (name, qualified, coalesce(metric, false), current_user)
    on conflict do nothing;
    if not found then
        raise duplicate_object using message = format('distance "%s" exists, and is not yours', name), hint = 'Give another name.';
    end if;
end $$;
comment on function cbidr.add_distance is
    'Makes your function of two vectors a distance for every operator. With metric, pairs prunes by the triangle inequality.';

create or replace function cbidr.drop_distance(name text) returns void
language plpgsql set search_path from current as $$
begin
    perform distance_named(name);
    delete from distances d where d.name = drop_distance.name and d.owner is not null;
    if not found then
        raise insufficient_privilege using
            message = format('distance "%s" is not yours', name), hint = 'Only the role that added a distance can drop it.';
    end if;
end $$;
comment on function cbidr.drop_distance is 'Removes a distance that add_distance added. The function stays.';
