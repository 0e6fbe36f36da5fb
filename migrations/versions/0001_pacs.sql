-- Registered PACS, and the collections that follow them.
create schema cbidr_pacs;  -- a view of instances for each PACS; SELECT on it is what allows a role that PACS
create schema cbidr_links;  -- each link's selection and step, which belong to the collection's owner

-- Jobs that wait on other servers have lanes of their own.
alter table cbidr_engine.job_kinds
    drop constraint job_kinds_lane_check, add check (lane in ('urgent', 'bulk', 'long', 'watch'));

create table cbidr_engine.archives (
    id int generated always as identity primary key,
    name text not null unique,
    url text not null,
    api text not null check (api in ('dicomweb', 'orthanc')),
    listing text not null check (listing in ('index', 'view', 'dicomweb')),
    poll_every interval not null,
    reconcile_every interval not null,
    studies_listed timestamptz not null default '-infinity',  -- when DICOMweb was last asked for all studies
    swept bigint not null default 0,  -- how far the sweep through its studies is
    next_sweep timestamptz not null default '-infinity'
);

-- Apart from the rest, so that a row policy can keep them to the workers.
create table cbidr_engine.archive_secrets (
    archive int primary key references cbidr_engine.archives on delete cascade,
    username text,
    password text,
    token text
);

-- What DICOMweb has listed, for a PACS whose index is not linked.
create table cbidr_engine.listed_studies (
    archive int not null references cbidr_engine.archives on delete cascade,
    study_uid text not null,
    stated int,  -- the number of instances that the PACS last stated, if it did
    instances int,  -- the number that it listed; null if that list was not complete
    -- null: up to date; 1: new, or its count has changed; 2: to be listed for a round; 3: no count vouches for its list
    urgency int,
    next_look timestamptz not null default '-infinity',  -- not of urgency 3 before this
    primary key (archive, study_uid)
);
create index studies_to_list on cbidr_engine.listed_studies (archive, urgency, next_look) where urgency is not null;

create sequence cbidr_engine.listing_numbers;

create table cbidr_engine.listed_instances (
    archive int not null,
    study_uid text not null,
    sop_instance_uid text not null,
    series_uid text not null,
    tags jsonb not null,
    seq bigint not null default nextval('cbidr_engine.listing_numbers'),
    primary key (archive, study_uid, sop_instance_uid),
    foreign key (archive, study_uid) references cbidr_engine.listed_studies on delete cascade
);
create index on cbidr_engine.listed_instances (archive, seq);
create index on cbidr_engine.listed_instances (sop_instance_uid);

-- A round is one reconciliation: it compares the whole collection with the PACS, a page at a time.
create table cbidr_engine.links (
    collection int primary key references cbidr_engine.collections on delete cascade,
    archive int not null references cbidr_engine.archives,
    asked timestamptz,  -- when a user asked for a sync that is not over yet
    asked_fully boolean not null default false,
    next_sync timestamptz not null default '-infinity',
    next_round timestamptz not null default '-infinity',
    synced timestamptz,
    reconciled timestamptz,
    problem text,  -- why the last sync stopped
    doubt text,  -- what this round, or the last, could not settle
    round_started timestamptz,  -- null between rounds
    round_spent interval not null default '0',
    -- The step writes the rest.
    taken bigint,  -- the highest seq that has been read
    overlap text,  -- a digest of the numbers just below it
    compared bigint,  -- how far the round is
    more boolean not null default false,  -- the step's page was not the last
    unlisted text[] not null default '{}'  -- references of that page's rows which the PACS no longer lists
);
