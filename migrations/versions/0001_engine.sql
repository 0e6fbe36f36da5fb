-- Collections, descriptors, models, the job queue and uploads.
-- cbidr holds the public names, cbidr_engine the rest, cbidr_store the tables made for each collection.
create schema cbidr;
create schema cbidr_store;

create table cbidr_engine.distances (
    name text primary key,
    function text not null,  -- with its schema: (vector, vector) to float8
    suits text not null default 'any' check (suits in ('any', 'nonnegative', 'listed')),  -- listed: by the descriptor
    metric boolean not null default false,  -- it keeps the triangle inequality
    sieve text,  -- a function in cbidr_engine, from a query and a radius to a cbidr_engine.sieve
    owner name  -- the role that added it; null for cbidr's own
);

create table cbidr_engine.presets (
    name text primary key,
    descriptors text[] not null,
    settings jsonb not null
);

create table cbidr_engine.extractors (
    name text primary key,
    module text not null,  -- in extractor_worker.extractors
    options jsonb not null,
    dimensions int not null,
    distances text[] not null,  -- the default first; the meta-learner compares these
    signed boolean not null default true,  -- its vectors can hold negative values
    sample int  -- the most images that its model is fitted on; null if it has none
);

-- Column names change and column numbers do not survive a dump, so neither is relied on. A column is
-- known by its position in the column list of the table's trigger cbidr_columns.
create table cbidr_engine.collections (
    id int generated always as identity primary key,
    source regclass not null unique,
    last_names text[],  -- of those columns, for attaching again once the trigger is lost
    positions jsonb not null,  -- {"key": 1, "image": 2, ...}
    attributes jsonb not null,  -- [{"position", "kind", "bins", "edges", "order", "weight", "tuned"}, ...]
    preset jsonb not null default '{}',  -- settings in place of the defaults
    configured jsonb not null default '{}',
    tuned jsonb not null default '{}',  -- {"descriptor", "weights", "added": the descriptors that tune added}
    scratch_for bigint,  -- the evaluation job whose fold this is
    trigger_stamp jsonb,  -- {name: [oid, xmin]}: shows that a trigger was switched off and on again
    source_revision int not null default 1,  -- raised when all descriptors are void
    coding_revision int not null default 1,  -- raised when the attributes' columns or kinds change
    label_revision int not null default 1,  -- raised when another column becomes the label
    relabelled bigint not null default 0,  -- how many labels have been edited
    changes_until_refit bigint not null default 0
);

create table cbidr_engine.descriptors (
    id int generated always as identity primary key,
    collection int not null references cbidr_engine.collections on delete cascade,
    name text not null,
    version int not null,
    place int not null,  -- among the collection's descriptors; versions share it
    extractor text,  -- null for the user's embedding column, and for a trained descriptor
    recipe jsonb,  -- the options that it was trained with
    inputs int[] not null default '{}',  -- the descriptors that it is computed from, if not from the image
    reads text not null check (reads in ('image', 'embedding')),  -- by itself or through its inputs
    dimensions int not null check (dimensions between 1 and 16000),
    distances text[] not null,
    fingerprint text,  -- of the weights and preparation behind every vector of this version
    queued boolean not null default false,  -- the rows that were there before it have been queued
    state text not null check (state in ('building', 'active', 'retired')),
    retired timestamptz,
    unique (collection, name, version)
);
-- Searches see one version of a name.
create unique index one_active_version on cbidr_engine.descriptors (collection, name) where state = 'active';

create table cbidr_engine.models (
    id bigint generated always as identity primary key,
    collection int not null references cbidr_engine.collections on delete cascade,
    descriptor int references cbidr_engine.descriptors on delete cascade,
    attribute int,  -- a column's position
    kind text not null,
    version int not null,
    parameters jsonb not null,
    tensors bytea storage external,  -- safetensors
    in_use boolean not null default false,
    made timestamptz not null default now(),
    unique nulls not distinct (collection, kind, descriptor, attribute, version)
);
-- One model of a kind is in use.
create unique index one_model_in_use on cbidr_engine.models (collection, kind, descriptor, attribute)
    nulls not distinct where in_use;

create table cbidr_engine.model_arrays (
    model bigint not null references cbidr_engine.models on delete cascade,
    name text not null,
    lines vector[] storage external not null,
    primary key (model, name)
);

-- The running sums cover the rows in blocks, each taken as its offset from the model's centre.
create table cbidr_engine.indexes (
    descriptor int primary key references cbidr_engine.descriptors on delete cascade,
    model bigint not null references cbidr_engine.models on delete cascade,
    coding jsonb not null,  -- the profiles hold only while this is the collection's coding
    rows bigint not null default 0,
    sums float8[],
    squares float8 not null default 0,
    mean vector storage main,  -- sums / rows
    scatter float8 not null default 0,  -- squared distances from the mean, summed
    shortest float8,  -- no row in a block has a length outside these two
    longest float8,
    churned_rows bigint not null default 0,  -- added or removed since the build
    churned_squares float8 not null default 0  -- all that ever entered `squares`: its rounding grows with this
);

create sequence cbidr_engine.worker_ids as int cycle;

create table cbidr_engine.job_kinds (
    name text primary key,
    priority int not null,  -- lowest first
    lane text not null check (lane in ('urgent', 'bulk', 'long')),
    options jsonb,  -- what a user may submit: {name: a JSON type, a list of choices, or {"from", "to"}}
    due text,  -- a function in cbidr_engine, from a collection's id to whether workers should queue this job
    awaited boolean not null default false  -- part of the backlog that cbidr.wait waits for
);

create table cbidr_engine.train_methods (
    name text primary key,
    labelled boolean not null,  -- it learns from the label column
    options jsonb not null  -- as for a kind of job
);

create table cbidr_engine.jobs (
    id bigint generated always as identity primary key,
    collection int not null references cbidr_engine.collections on delete cascade,
    kind text not null,
    options jsonb not null default '{}',
    submitted_by name,  -- null for the engine's own work
    priority int not null,
    state text not null default 'queued' check (state in ('queued', 'running', 'done', 'failed')),
    not_before timestamptz not null default now(),
    worker int,
    lease_until timestamptz,
    attempts int not null default 0,
    progress real not null default 0,
    message text,  -- why it failed or was postponed
    stage text,
    result jsonb,
    submitted timestamptz not null default now(),
    finished timestamptz
);
-- The order in which work is claimed.
create index open_jobs on cbidr_engine.jobs (priority, id) where state in ('queued', 'running');
-- Equal upkeep jobs merge.
create unique index one_open_upkeep on cbidr_engine.jobs (collection, kind)
    where submitted_by is null and kind <> 'describe' and state in ('queued', 'running');

-- What lets a long job resume.
create table cbidr_engine.checkpoints (
    job bigint not null references cbidr_engine.jobs on delete cascade,
    name text not null,
    state bytea storage external not null,
    primary key (job, name)
);

create table cbidr_engine.evaluations (
    id bigint primary key,  -- that of its job
    collection int not null references cbidr_engine.collections on delete cascade,
    made timestamptz not null default now(),
    label_revision int not null,
    summary jsonb not null,
    report text not null  -- HTML
);

create table cbidr_engine.evaluation_queries (
    evaluation bigint not null references cbidr_engine.evaluations on delete cascade,
    variant text not null,
    fold int not null,
    id bigint not null,
    label text,
    results bigint[] not null,
    relevant boolean[] not null,
    nearest_label text,
    diagnosis text,
    probability float8,
    primary key (evaluation, variant, fold, id)
);

create table cbidr_engine.uploads (
    id bigint primary key references cbidr_engine.jobs on delete cascade,
    collection int not null references cbidr_engine.collections on delete cascade,
    owner name not null default current_user,
    image bytea not null,
    frame int,
    region text,
    clinical jsonb not null default '{}',
    expires timestamptz not null default now() + interval '1 day'
);

create table cbidr_engine.upload_vectors (
    upload bigint not null references cbidr_engine.uploads on delete cascade,
    descriptor int not null references cbidr_engine.descriptors on delete cascade,
    v vector,
    cause text,  -- of a failure; with neither, there was nothing to describe
    primary key (upload, descriptor)
);

-- Each role's judgements of the results for a query, which is a row or an upload.
create table cbidr_engine.marks (
    collection int not null references cbidr_engine.collections on delete cascade,
    owner name not null default current_user,
    like_id bigint,
    like_upload bigint references cbidr_engine.uploads on delete cascade,
    id bigint not null,
    relevant boolean not null,
    made timestamptz not null default now(),
    constraint one_mark unique nulls not distinct (collection, owner, like_id, like_upload, id)
);

create table cbidr_engine.vocabulary (
    collection int not null references cbidr_engine.collections on delete cascade,
    concept text not null,
    name text,
    semantic_type text,
    primary key (collection, concept)
);

-- A collection with its columns under today's names.
create type cbidr_engine.collection as (
    id int,
    source regclass,
    key text,
    image text,
    frame text,
    region text,
    embedding text,
    label text,
    patient text,
    patient_family text,
    series text,
    concepts text,
    attributes jsonb,  -- the stored ones, with the column's facts, and the weight in force as "factor"
    settings jsonb,  -- in force
    untuned jsonb,  -- the same without what tune chose
    fault text  -- why its stored state cannot be trusted
);

-- What an operator is asked about.
create type cbidr_engine.subject as (
    like_id bigint,
    like_upload bigint,
    like_vector vector,
    relevant bigint[],
    irrelevant bigint[],
    concepts text[]
);

-- One criterion of a fusion. `name` is a descriptor's, clinical or concepts. With a null weight it is left out.
create type cbidr_engine.criterion as (
    name text,
    descriptor int,
    version int,
    distance text,
    weight float8,
    vector vector,
    concepts text[],
    stale bigint[]
);

-- What rules out rows beyond a radius, by cityblock distances alone. sql/1_registry/4_sieves.sql explains it.
create type cbidr_engine.sieve as (
    reach float8,
    lean float8,
    weights vector,
    zeros varbit,
    knots vector[],
    factors float8[],
    constant float8
);

-- An operator's arguments, checked and completed.
create type cbidr_engine.request as (
    collection cbidr_engine.collection,
    descriptor cbidr_engine.descriptors,
    distance text,
    vector vector,  -- null: rank on clinical data alone
    attributes jsonb,  -- those that the query knows, each with its coded "value"
    weights float8[],
    k int,
    own_id bigint,
    own_patient text,
    among bigint[],  -- sorted
    filter text,  -- a condition on the source row `s`, whose operands are parameters
    operands jsonb,
    group_by text,  -- an expression on `s`
    changed bigint[],  -- rows in the change log
    stale bigint[],  -- those of them whose vector is void
    all_stale boolean,
    criteria cbidr_engine.criterion[],  -- of a fusion, whose method is then in `distance`
    advice jsonb,  -- the meta-learner's: {"predicted", "probabilities", "certainty"}
    approximate boolean  -- if true, the index may guess what it would have to prove
);

-- What TOPSIS needs of one criterion over all alternatives.
create type cbidr_engine.spread as (squares float8, low float8, high float8);

-- Alternatives with their exact values, and the spreads over all alternatives.
create type cbidr_engine.shortlist as (
    ids bigint[],
    image float8[],
    clinical float8[],
    groups text[],
    image_spread cbidr_engine.spread,
    clinical_spread cbidr_engine.spread
);

-- Each criterion's factor and lowest value, and its range once multiplied by the factor.
create type cbidr_engine.score_box as (
    image_factor float8,
    image_low float8,
    image_range float8,
    clinical_factor float8,
    clinical_low float8,
    clinical_range float8
);

-- A query vector, made ready for one side of the index.
create type cbidr_engine.probe as (
    descriptor int,
    sign int,  -- 1 looks for near rows, -1 for far ones
    coarse halfvec,
    fine halfvec,
    blend halfvec,  -- its inner product with a block's `near` or `far` bounds the block
    miss float8,  -- distance from the coarse sketch to its blend of anchors
    scale float8,
    slack float8,
    hidden bigint[],  -- rows in blocks that are not to be read from there
    cells int[],  -- the anchors, from the probe's side on
    rows bigint  -- in all blocks
);

-- Rows that have passed the sieves, the most extreme first, each with its signed sketch distance.
create type cbidr_engine.sieved as (ids bigint[], profiles int[], reaches float8[]);

-- The nearest clinical profiles that have rows, in order, and the spread over all.
create type cbidr_engine.profiles as (ids int[], rows int[], distances float8[], spread cbidr_engine.spread);

create type cbidr.match as (
    rank int,
    id bigint,
    score float8,
    image_distance float8,
    clinical_distance float8,
    terms jsonb,
    descriptor text,
    descriptor_version int,
    distance text,
    weights float8[]
);

create type cbidr.neighbour as (rank int, id bigint, distance float8, descriptor text, distance_name text);

create type cbidr.fused as (rank int, id bigint, score float8, distances float8[], criteria jsonb, method text);

create type cbidr.pair as (id_a bigint, id_b bigint, distance float8);

create type cbidr.diagnosis as (
    label text,
    probability float8,
    ids bigint[],
    calibrated boolean,
    trained_on boolean,
    descriptor text,
    distance text,
    certainty float8
);
