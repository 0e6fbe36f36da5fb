-- What people record about an image: regions that they drew, and their own readings.
-- A note is about a row, by its key `id`, or about an uploaded file, by its hash, which outlives the upload.

create table cbidr_engine.annotations (
    annotation bigint generated always as identity primary key,
    collection int not null references cbidr_engine.collections on delete cascade,
    id bigint,
    sha256 bytea,
    frame int,
    region text not null,
    text text,
    author name not null default current_user,
    signature text,  -- the person, where several share a role
    made timestamptz not null default now(),
    check (num_nonnulls(id, sha256) = 1)
);
create index on cbidr_engine.annotations (collection, id);

create table cbidr_engine.readings (
    reading bigint generated always as identity primary key,
    collection int not null references cbidr_engine.collections on delete cascade,
    id bigint,
    sha256 bytea,
    diagnosis text,
    findings jsonb not null check (jsonb_typeof(findings) = 'object'),  -- {"BI-RADS": "4a", ...}
    author name not null default current_user,
    signature text,
    made timestamptz not null default now(),
    check (num_nonnulls(id, sha256) = 1)
);
create index on cbidr_engine.readings (collection, id);
