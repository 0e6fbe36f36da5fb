-- An extractor is a module in extractor_worker/extractors and a row here, or in its topic's file.
insert into cbidr_engine.extractors (name, module, options, dimensions, distances, signed)
select name, 'networks', jsonb_build_object('weights', weights) || options::jsonb, dimensions, '{euclidean}', signed
from (values
    ('mobilenetv2', 'mobilenetv2_100.ra_in1k', 1280, false, '{}'),
    ('densenet121', 'densenet121.ra_in1k', 1024, false, '{}'),
    ('resnet50', 'resnet50.a1_in1k', 2048, false, '{}'),
    ('efficientnet_b0', 'efficientnet_b0.ra_in1k', 1280, true, '{}'),
    ('efficientnet_b3', 'efficientnet_b3.ra2_in1k', 1536, true, '{"side": 300}'),
    ('dinov2_small', 'vit_small_patch14_dinov2.lvd142m', 384, true, '{}'),
    ('dinov2_layers', 'vit_small_patch14_dinov2.lvd142m', 1920, true, '{"side": 280, "layers": true}')
) as network(name, weights, dimensions, signed, options)
on conflict (name) do update
set module = excluded.module, options = excluded.options, dimensions = excluded.dimensions,
    distances = excluded.distances, signed = excluded.signed;
