-- Runs once on the coordinator, after roles.sql. Adding a node copies the roles and pgvector to it.
\getenv owner_password CBIDR_OWNER_PASSWORD
\getenv worker_password CBIDR_WORKER_PASSWORD

-- Besides the superuser, only these two ever connect to the nodes.
insert into pg_dist_authinfo (nodeid, rolename, authinfo)
select 0, role, format('password=''%s''', regexp_replace(password, '[''\\]', '\\\&', 'g'))
from (values ('owner', :'owner_password'), ('worker', :'worker_password')) as logins(role, password);

select citus_set_coordinator_host('citus-database', 5432);
select citus_add_node('citus-node-1', 5432);
select citus_add_node('citus-node-2', 5432);
