-- The classic descriptors, and the job that fits an extractor on a collection.
insert into cbidr_engine.extractors (name, module, options, dimensions, distances, signed, sample)
select name, 'classic', jsonb_build_object('features', name), dimensions,
       '{euclidean,cityblock,chebyshev,canberra,jeffrey}', false, sample
from (values ('histogram', 256, null), ('haralick', 24, 1000), ('haar', 16, 1000), ('daubechies', 16, 1000))
    as classic(name, dimensions, sample)
on conflict (name) do update
set module = excluded.module, options = excluded.options, dimensions = excluded.dimensions,
    distances = excluded.distances, signed = excluded.signed, sample = excluded.sample;

-- Ahead of upkeep, which a steady stream of writes would always keep due.
insert into cbidr_engine.job_kinds (name, priority, lane, due, awaited) values ('fit', 25, 'bulk', 'needs_fit', true);
