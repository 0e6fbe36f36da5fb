create or replace view cbidr.pacs with (security_invoker) as
select name, url, api, listing, to_regclass(cbidr_engine.instances_view(name)) as instances, poll_every, reconcile_every
from cbidr_engine.archives;
comment on view cbidr.pacs is 'The registered PACS, without their credentials.';

create or replace view cbidr.pacs_links with (security_invoker) as
select c.source as collection, a.name as pacs, l.synced, l.reconciled, coalesce(l.problem, l.doubt) as problem
from cbidr_engine.links l
join cbidr_engine.collections c on c.id = l.collection
left join cbidr_engine.archives a on a.id = l.archive
where exists (select from pg_class where oid = c.source);
comment on view cbidr.pacs_links is 'Each linked collection: when it last took new instances, when it was last compared in full, and what is amiss.';
