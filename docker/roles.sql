-- Runs once, as the superuser, when the database's volume is new.
\getenv owner_password CBIDR_OWNER_PASSWORD
\getenv worker_password CBIDR_WORKER_PASSWORD

create extension vector;
create role cbidr_reader;
create role cbidr_writer in role cbidr_reader;
create role cbidr_worker in role cbidr_reader;
create role cbidr_admin in role cbidr_writer;

create role owner login password :'owner_password' in role cbidr_admin;
create role worker login password :'worker_password' in role cbidr_worker;
alter database :"DBNAME" owner to owner;
