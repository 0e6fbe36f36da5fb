-- The `clinical` and `coding` arguments of attach, checked and completed.

create or replace function cbidr_engine.attribute_weight(name text, weight jsonb) returns jsonb
language plpgsql immutable as $$
begin
    if weight is null or weight = 'null' then
        return '{}';
    elsif jsonb_typeof(weight) <> 'number' or not (weight = '0' or weight between '1e-9' and '1e9') then
        raise invalid_parameter_value using
            message = format('weight %s of attribute "%s" is not allowed', weight, name),
            hint = 'Give 0, or a number from 1e-9 to 1e9.';
    end if;
    return jsonb_build_object('weight', weight);
end $$;

create or replace function cbidr_engine.refuse_coding(name text, value jsonb, advice text) returns void
language plpgsql stable as $$
begin
    raise invalid_parameter_value using
        message = format('cannot code attribute "%s" with %s', name, value), hint = advice;
end $$;

-- `given` is {"kind", "bins", "edges", "order", "weight"}, all optional, or just a kind.
create or replace function cbidr_engine.declare_attribute(facts jsonb, given jsonb) returns jsonb
language plpgsql stable as $$
declare
    name text := facts->>'name';
    kinds text[] := case facts->>'family'
        when 'number' then '{number,category,ordered}' when 'date' then '{date,category,ordered}'
        when 'text' then '{category,ordered}' when 'caseless' then '{category,ordered}'
        when 'bits' then '{bits}' when 'set' then '{set}' end;
    kind text;
    declared jsonb;
    list jsonb;
begin
    if kinds is null or facts->'member'->>'family' not in ('text', 'caseless', 'number', 'date') then
        raise datatype_mismatch using
            message = format('column "%s" has type %s, which cannot be a clinical attribute', name, facts->>'base'),
            hint = 'An attribute is text, an enum, a boolean, a number, a date, bit(n), or an array of categories.';
    end if;
    if jsonb_typeof(given) = 'string' then
        given := jsonb_build_object('kind', given);
    end if;
    perform check_keys(given, '{kind,bins,edges,order,weight}', 'coding option');
    given := jsonb_strip_nulls(given);
    if jsonb_typeof(given->'bins') = 'array' then
        given := given - 'bins' || jsonb_build_object('edges', given->'bins');
    end if;
    kind := coalesce(given->>'kind', case when given ? 'order' then 'ordered' end, kinds[1]);
    if kind <> all(kinds) or (given ?| '{bins,edges}' and kind not in ('number', 'date'))
            or (given ? 'order' and kind <> 'ordered') then
        perform refuse_coding(name, given, format(
            'Its kind can be %s; bins and edges are for numbers and dates, order is for ordered.', array_to_string(kinds, ' or ')));
    end if;
    declared := jsonb_build_object('name', name, 'kind', kind) || attribute_weight(name, given->'weight');

    if given ? 'bins' then
        if given->>'bins' !~ '^([2-9]|[1-9][0-9]{1,2})$' then
            perform refuse_coding(name, given, 'Give from 2 to 999 bins.');
        end if;
        declared := declared || jsonb_build_object('bins', (given->>'bins')::int);
    end if;
    if given ? 'edges' then
        list := case when given @? 'strict $.edges[0]' then code_given(facts || declared, given->'edges') end;
        if list is null or list @? '$[*] ? (@.type() != "number")'
                or numbers(list) <> array(select distinct unnest(numbers(list)) order by 1) then
            perform refuse_coding(name, given, 'Give the edges between the bins as a rising list, such as [40, 60].');
        end if;
        declared := declared || jsonb_build_object('edges', list);
    elsif kind = 'ordered' then
        list := coalesce(given->'order', facts->'labels');
        list := case when list @? 'strict $[1]' then code_given(facts || declared, list) end;
        if list is null or cardinality(as_set(members(list))) <> jsonb_array_length(list) then
            perform refuse_coding(name, given, 'Give its order as a list of distinct values, such as {"order": ["low", "high"]}.');
        end if;
        declared := declared || jsonb_build_object('order', list);
    end if;
    return declared;
end $$;

-- An attribute that `coding` does not name keeps its `former` coding.
create or replace function cbidr_engine.declare_attributes(source regclass, clinical text[], coding jsonb, former jsonb)
returns jsonb
language plpgsql stable as $$
begin
    if cardinality(as_set(clinical)) <> cardinality(clinical) or cardinality(clinical) > 500 then
        raise invalid_parameter_value using
            message = format('clinical %s has a repeat, a null, or more than 500 attributes', left(clinical::text, 200)),
            hint = 'Name each column once.';
    end if;
    perform check_keys(coding, clinical, 'clinical attribute');
    return (
        select coalesce(jsonb_agg(coalesce(
            (select a - '{position,base,declared,length,family,type,labels,member,factor}'::text[] from jsonb_array_elements(former) a
             where a->>'name' = name and coding->name is null),
            declare_attribute(column_facts(source, name), coalesce(nullif(coding->name, 'null'), '{}'))) order by n), '[]')
        from unnest(clinical) with ordinality as listed(name, n));
end $$;
