insert into cbidr_engine.extractors (name, module, options, dimensions, distances, signed)
values ('lung', 'lung.plain', '{}', 512, '{euclidean}', false)
on conflict (name) do update
set module = excluded.module, options = excluded.options, dimensions = excluded.dimensions,
    distances = excluded.distances, signed = excluded.signed;

insert into cbidr_engine.train_methods (name, labelled, options)
values ('wssln', false, '{
    "side": [64, 128, 256, 512], "size": ["small", "full"], "use": "boolean",
    "epochs": {"from": 1, "to": 10000}, "pairs": {"from": 8, "to": 1000000}, "batch_size": {"from": 8, "to": 1024},
    "learning_rate": {"from": 1e-9, "to": 1.0}, "weight_decay": {"from": 0, "to": 1.0}}');

insert into cbidr_engine.job_kinds (name, priority, lane) values ('rerank', 15, 'urgent');

insert into cbidr_engine.presets (name, descriptors, settings) values ('lung-ct', '{lung}', '{"descriptor": "lung"}')
on conflict (name) do update set descriptors = excluded.descriptors, settings = excluded.settings;
