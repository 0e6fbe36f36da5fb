-- The meta-learner: which parameter suits each class, and the ELM that predicts the class.

-- `changes` counts the folded changes of rows, images and labels. The two marks say at which count to look again.
create table cbidr_engine.meta_learners (
    collection int primary key references cbidr_engine.collections on delete cascade,
    changes bigint not null default 0,
    associate_at bigint not null default 0,
    learn_at bigint not null default 0,
    round int not null default 0,
    sample bigint[] not null default '{}',  -- the rows of this round; none while there are too few to learn from
    digest text,  -- of their labels and patients
    learned_for jsonb  -- the descriptors and the association at the ELM's last training
);

-- A null label stands for a parameter that could not be measured.
create table cbidr_engine.hit_ratios (
    collection int not null references cbidr_engine.meta_learners on delete cascade,
    descriptor int not null references cbidr_engine.descriptors on delete cascade,
    distance text not null references cbidr_engine.distances on delete cascade,
    round int not null,
    label text,
    queries int not null,
    hits int not null,
    problem text,
    unique nulls not distinct (collection, descriptor, distance, label)
);

-- What the ELM has learned, kept so that a deleted or corrected row can be unlearned.
create table cbidr_engine.learned (
    collection int not null references cbidr_engine.meta_learners on delete cascade,
    id bigint not null,
    label text not null,
    features real[],  -- null: it had no descriptor
    stale boolean not null default false,
    primary key (collection, id)
);
create index unlearning on cbidr_engine.learned (collection) where stale;

create type cbidr.opinion as (
    label text,
    votes int,
    certainty float8,
    predicted text,
    descriptor text,
    distance text,
    ids bigint[],
    trained_on boolean
);
