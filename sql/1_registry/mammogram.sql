-- Mammograms: the overlap of circles, the descriptors, the networks and the presets.

-- One less the intersection over the union of two circles. A vector's first three numbers are x, y and the radius.
create or replace function cbidr_engine.overlap(a vector, b vector) returns float8
language plpgsql immutable strict parallel safe as $$
declare
    p float8[] := a::real[];
    q float8[] := b::real[];
    small float8 := least(p[3], q[3]);
    large float8 := greatest(p[3], q[3]);
    gap float8 := sqrt((p[1] - q[1]) ^ 2 + (p[2] - q[2]) ^ 2);
    reach float8;  -- from the large circle's centre to the common chord
    half_chord float8;
    shared float8;
begin
    if p[3] + q[3] is null then
        raise data_exception using
            message = format('%s is no circle', case when p[3] is null then a else b end), hint = 'Give [x, y, radius].';
    elsif gap = 0 and small = large then
        return 0;
    elsif small <= 0 or gap >= small + large then
        return 1;
    elsif gap <= large - small then
        return 1 - (small / large) ^ 2;
    end if;
    reach := gap / 2 + (large - small) * (large + small) / (2 * gap);
    half_chord := sqrt(greatest((large - reach) * (large + reach), 0));
    -- Two sectors, less the kite that they both cover.
    shared := large ^ 2 * atan2(half_chord, reach) + small ^ 2 * atan2(half_chord, gap - reach) - gap * half_chord;
    return least(greatest(1 - shared / (pi() * (small ^ 2 + large ^ 2) - shared), 0), 1);
end $$;

insert into cbidr_engine.distances (name, function, suits, metric) values ('overlap', 'cbidr_engine.overlap', 'listed', true)
on conflict (name) do update
set function = excluded.function, suits = excluded.suits, metric = excluded.metric, sieve = null, owner = null;

insert into cbidr_engine.extractors (name, module, options, dimensions, distances, signed, sample)
select 'mammogram_' || name, 'mammogram.descriptors', options::jsonb, dimensions, array[distance], distance = 'overlap', 500
from (values
    ('content', 66, 'euclidean', '{"families": ["glcm", "tamura", "hu", "histogram"]}'),
    ('content_dsihe', 66, 'euclidean', '{"families": ["glcm", "tamura", "hu", "histogram"], "equalised": true}'),
    ('glcm', 24, 'euclidean', '{"families": ["glcm"]}'),
    ('tamura', 3, 'euclidean', '{"families": ["tamura"]}'),
    ('hu', 7, 'euclidean', '{"families": ["hu"]}'),
    ('histogram', 32, 'euclidean', '{"families": ["histogram"]}'),
    ('location', 6, 'overlap', '{"finder": "convergence"}'),
    ('location_otsu', 6, 'overlap', '{"finder": "otsu"}')
) as descriptor(name, dimensions, distance, options)
on conflict (name) do update
set module = excluded.module, options = excluded.options, dimensions = excluded.dimensions,
    distances = excluded.distances, signed = excluded.signed, sample = excluded.sample;

insert into cbidr_engine.train_methods (name, labelled, options)
select name, name <> 'sae', own || '{
    "epochs": {"from": 1, "to": 10000}, "batch_size": {"from": 4, "to": 1024}, "learning_rate": {"from": 1e-9, "to": 1.0},
    "weight_decay": {"from": 0, "to": 1.0}, "holdout": {"from": 0, "to": 0.5}, "dsihe": "boolean"}'
from (select 'cnn', '{"finder": ["convergence", "otsu"]}'::jsonb
      union all
      select unnest('{sae,dbn}'::text[]), '{"sizes": ["small", "medium", "paper"], "layer_epochs": {"from": 0, "to": 10000}}'
) as method(name, own);

insert into cbidr_engine.presets (name, descriptors, settings)
select name, array[content, location], jsonb_build_object('descriptor', content, 'method', 'rank', 'criteria', jsonb_build_array(
    jsonb_build_object('descriptor', content, 'weight', 0.6), jsonb_build_object('descriptor', location, 'weight', 0.4)))
from (values
    ('mammogram', 'mammogram_content', 'mammogram_location'),
    ('mammogram-paper', 'mammogram_content_dsihe', 'mammogram_location_otsu')
) as preset(name, content, location)
on conflict (name) do update set descriptors = excluded.descriptors, settings = excluded.settings;
