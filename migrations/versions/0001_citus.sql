-- Distribution over Citus. Both columns are null for what lies on one server.
alter table cbidr_engine.collections add shards int;
-- Raised by each transaction that takes vectors away or changes the index. Each shard holds a copy.
alter table cbidr_engine.descriptors add revision bigint;
