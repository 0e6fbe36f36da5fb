-- From the `filter` argument to a condition on the source row `s`, whose operands are in $2.

create or replace function cbidr_engine.comparison_sql(facts jsonb, test text, operand jsonb, path text) returns text
language plpgsql stable as $$
declare
    stored text := format('s.%I', facts->>'name');
begin
    if operand = 'null' and test in ('eq', 'ne') then
        return stored || case test when 'eq' then ' is null' else ' is not null' end;
    elsif test = 'ne' then
        return format('(%s) is not true', comparison_sql(facts, 'eq', operand, path));
    elsif test = 'contains' and facts->>'base' in ('json', 'jsonb') then
        return format('%s::jsonb @> (%s)', stored, path);
    elsif test = 'contains' and facts->>'family' = 'set' then
        return format('%s @> %s', members_sql(facts, stored), members_sql(facts, given_sql(facts, operand, path)));
    elsif test = 'contains' and facts->>'type' in ('text', 'character varying', 'bpchar') then
        return format('strpos(%s, %s) > 0', text_sql(facts->>'family', stored),
                      text_sql(facts->>'family', given_sql(facts - 'labels', operand, path)));
    elsif test = 'contains' or facts->>'family' = 'set' or facts->>'base' in ('json', 'jsonb') then
        raise invalid_parameter_value using
            message = format('cannot filter column "%s" of type %s by %s %s', facts->>'name', facts->>'base', test, operand),
            hint = 'Arrays and jsonb take {"contains": ...} or null; text takes "contains" too.';
    end if;

    -- Compared in its own type, a column can use its index, and an enum keeps its order.
    if facts->>'base' in ('int2', 'int4', 'int8')
            and not exists (select from unnest(members(operand)) x where not pg_input_is_valid(x, 'int8')) then
        facts := facts || '{"type": "int8"}';
    elsif facts ? 'labels' then
        facts := facts || jsonb_build_object('type', facts->'declared');
    elsif facts->>'family' = 'caseless' then
        stored := format('lower(%s::text)', stored);
        path := format('lower((%s)::text)::jsonb', path);
    end if;

    if test = 'eq' and jsonb_typeof(operand) = 'array' then
        perform given_sql(facts, x, path) from jsonb_array_elements(operand) x where x <> 'null';
        return format('(%s = any(members(%s)::%s[]) or %s)', stored, path, facts->>'type',
                      case when operand @> '[null]' then stored || ' is null' else 'false' end);
    end if;
    return format('%s %s %s', stored, '{"eq": "=", "gte": ">=", "lte": "<=", "gt": ">", "lt": "<"}'::jsonb->>test,
                  given_sql(facts, operand, path));
end $$;

create or replace function cbidr_engine.compile_filter(source regclass, filter jsonb, out condition text, out operands jsonb)
language plpgsql stable as $$
begin
    if jsonb_typeof(filter) <> 'object' then
        raise invalid_parameter_value using
            message = format('filter %s is not a JSON object', left(filter::text, 200)),
            hint = 'Write it as {"column": value} or {"column": {"gte": 50}}.';
    end if;
    perform column_facts(source, key),
            case when jsonb_typeof(value) = 'object' then check_keys(value, '{gte,lte,gt,lt,ne,contains}', 'filter test') end
    from jsonb_each(filter);
    perform check_readable(source, array(select jsonb_object_keys(filter)));

    select string_agg(comparison_sql(column_facts(source, name), test, operand, format('$2->%s', n - 1)), ' and '),
           jsonb_agg(operand order by n)
    into condition, operands
    from (
        select f.key, t.key, t.value, row_number() over ()
        from jsonb_each(filter) f,
             jsonb_each(case when jsonb_typeof(f.value) = 'object' then f.value else jsonb_build_object('eq', f.value) end) t
    ) as tests(name, test, operand, n);
end $$;
