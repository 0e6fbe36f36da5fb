-- A kind of job is a module of its name in extractor_worker/jobs and a row here, or in its topic's file.
-- A range whose end is written with a decimal point takes fractions.
delete from cbidr_engine.job_kinds;
insert into cbidr_engine.job_kinds (name, priority, lane, due, awaited, options)
values
    ('upload', 10, 'urgent', null, false, '{
        "image": "string", "clinical": "object", "frame": {"from": 1, "to": 1000000}, "region": "string"}'),
    ('retry', 20, 'bulk', null, true, '{}'),
    ('upkeep', 30, 'bulk', 'needs_upkeep', true, null),
    ('describe', 40, 'bulk', null, true, null),
    ('calibrate', 50, 'bulk', 'needs_calibration', true, null),
    ('train', 60, 'long', null, false, '{"as": "string", "seed": {"from": 0, "to": 2147483647}}'),
    ('tune', 60, 'long', null, false, '{"seed": {"from": 0, "to": 2147483647}, "add": "boolean", "undo": "boolean",
        "relevance": "array"}'),
    ('evaluate', 60, 'long', null, false, '{
        "descriptors": "array", "tune": "boolean", "add": "boolean", "auto": "boolean",
        "k": {"from": 1, "to": 1000}, "seed": {"from": 0, "to": 2147483647},
        "split": ["patient", "random"], "split_column": "string", "folds": {"from": 2, "to": 100},
        "test_fraction": {"from": 0.01, "to": 0.9}, "repeats": {"from": 1, "to": 100}, "relevance": "array"}');

-- A method of training is a module of its name in extractor_worker/methods and a row here, or in its topic's file.
delete from cbidr_engine.train_methods;
insert into cbidr_engine.train_methods (name, labelled, options)
values
    ('probe', true, '{"inputs": "array"}'),
    ('margin', true, '{
        "backbone": ["mobilenetv2", "densenet121", "resnet50"], "patches": "string",
        "epochs": {"from": 1, "to": 10000}, "patch_epochs": {"from": 0, "to": 10000}, "batch_size": {"from": 4, "to": 1024},
        "learning_rate": {"from": 1e-9, "to": 1.0}, "weight_decay": {"from": 0, "to": 1.0}, "holdout": {"from": 0, "to": 0.5}}');
