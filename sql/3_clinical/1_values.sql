-- From a column, or a value given in JSON, to the coded value that distances compare.

create or replace function cbidr_engine.members(list jsonb) returns text[]
language plpgsql immutable strict parallel safe as $$
begin
    return array(select pg_catalog.jsonb_array_elements_text(
        case when pg_catalog.jsonb_typeof(list) = 'array' then list else pg_catalog.jsonb_build_array(list) end));
end $$;

create or replace function cbidr_engine.numbers(list jsonb) returns float8[]
language sql immutable parallel safe
return cbidr_engine.members(list)::float8[];

create or replace function cbidr_engine.as_set(items text[]) returns text[]
language sql immutable strict parallel safe
return array(select distinct item collate "C" from unnest(items) item where item is not null order by 1);

create or replace function cbidr_engine.attribute_names(attributes jsonb) returns text[]
language sql immutable parallel safe
return coalesce(cbidr_engine.members(jsonb_path_query_array(attributes, '$[*].name')), '{}');

-- Text that is equal just when the values are, whatever the session's settings.
create or replace function cbidr_engine.text_sql(family text, value text) returns text
language sql stable parallel safe
return format(case family
    when 'number' then 'trim_scale((%s)::numeric)::text'
    when 'date' then 'trim_scale(extract(epoch from %s))::text'
    when 'caseless' then 'lower((%s)::text)'
    else '(%s)::text' end, value) || ' collate "C"';

create or replace function cbidr_engine.number_sql(facts jsonb, value text) returns text
language sql stable parallel safe
return format(case
    when facts->>'family' = 'date' then 'extract(epoch from %s)::float8'
    -- A numeric can lie outside float8's range at either end.
    when facts->>'base' = 'numeric' then 'case when %1$s = ''NaN'' then null when abs(%1$s) < 1e-300 then 0 '
        'when abs(%1$s) > 1e300 then sign(%1$s) * ''infinity''::float8 else (%1$s)::float8 end'
    else 'nullif((%s)::float8, ''NaN'')' end, value);

-- An array's members as such text.
create or replace function cbidr_engine.members_sql(facts jsonb, value text) returns text
language sql stable parallel safe
return case when facts->'member'->>'family' = 'text' then format('(%s)::text[]', value)
    else format('case when %1$s is not null then array(select %2$s from unnest(%1$s) member) end',
                value, cbidr_engine.text_sql(facts->'member'->>'family', 'member')) end;

-- `value` is SQL of the column's type; `self` is SQL for the attribute's own JSON.
create or replace function cbidr_engine.coded_sql(attribute jsonb, value text, self text) returns text
language sql stable parallel safe
return case
    when attribute->>'kind' in ('category', 'ordered') then cbidr_engine.text_sql(attribute->>'family', value)
    when attribute->>'kind' = 'set' then format('cbidr_engine.as_set(%s)', cbidr_engine.members_sql(attribute, value))
    when attribute->>'kind' = 'bits' then format('(%s)::varbit', value)
    when attribute->'edges'->0 is null then cbidr_engine.number_sql(attribute, value)
    else format('width_bucket(%s, cbidr_engine.numbers(%s->''edges''))::float8',
                cbidr_engine.number_sql(attribute, value), self) end;

create or replace function cbidr_engine.coded_type(attribute jsonb) returns text
language sql immutable parallel safe
return case attribute->>'kind'
    when 'set' then 'text[]' when 'bits' then 'varbit' when 'number' then 'float8' when 'date' then 'float8'
    else 'text collate "C"' end;

-- The coded values of the source row `s`, in a statement whose $1 is `attributes`.
create or replace function cbidr_engine.coded_columns(attributes jsonb) returns text[]
language plpgsql stable parallel safe as $$
begin
    return array(select coded_sql(a, format('s.%I', a->>'name'), format('$1->%s', n - 1))
                 from jsonb_array_elements(attributes) with ordinality as listed(a, n));
end $$;

-- SQL that reads the JSON at `path` as a value of the column. Raises if `value`, that JSON, is none.
create or replace function cbidr_engine.given_sql(facts jsonb, value jsonb, path text) returns text
language plpgsql stable parallel safe as $$
declare
    family text := facts->>'family';
    written text := value #>> '{}';
begin
    if family = 'set' then
        perform given_sql(facts->'member' || jsonb_build_object('name', facts->'name'), member, path)
        from jsonb_path_query(value, '$[*]') member where member <> 'null';
        return format('cbidr_engine.members(%s)::%s[]', path, facts->'member'->>'type');
    elsif jsonb_typeof(value) not in ('array', 'object') and (case
            when family = 'bits' then written ~ '^[01]+$' and length(written) = (facts->>'length')::int
            when facts ? 'labels' then facts->'labels' ? written
            else pg_input_is_valid(written, facts->>'type') end) then
        return format('(%s #>> ''{}'')::%s', path, facts->>'type');
    end if;
    raise invalid_text_representation using
        message = format('%s is not a value for "%s"', left(value::text, 200), facts->>'name'),
        hint = case
            when family = 'bits' then format('Give a string of %s zeros and ones.', facts->>'length')
            when facts ? 'labels' then format('Give one of %s.', facts->'labels')
            else format('Give one value of type %s, or null for unknown.', facts->>'type') end;
end $$;

-- Each of `list`, coded as the attribute is.
create or replace function cbidr_engine.code_given(attribute jsonb, list jsonb) returns jsonb
language plpgsql stable as $$
declare
    coded jsonb;
begin
    execute (
        select format('select to_jsonb(array[%s])', string_agg(
            coded_sql(attribute, given_sql(attribute, value, format('$1->%s', n - 1)), null), ', ' order by n))
        from jsonb_array_elements(list) with ordinality as listed(value, n))
    into coded using list;
    return coded;
end $$;
