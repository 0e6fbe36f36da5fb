-- It learns from the concepts, and needs no label.
insert into cbidr_engine.train_methods (name, labelled, options)
values ('multilabel', false, '{
    "recipe": ["retrieval", "classification", "head"], "inputs": "array", "unit_length": "boolean",
    "backbone": ["densenet121", "efficientnet_b0", "efficientnet_b3", "mobilenetv2"],
    "head_epochs": {"from": 1, "to": 10000}, "epochs": {"from": 0, "to": 10000}, "batch_size": {"from": 4, "to": 1024},
    "learning_rate": {"from": 1e-9, "to": 1.0}, "weight_decay": {"from": 0, "to": 1.0}, "holdout": {"from": 0, "to": 0.5}}');
