-- Why an upload has no vector for a descriptor; null if there was nothing to describe.
alter table cbidr_engine.upload_vectors add column cause text;
