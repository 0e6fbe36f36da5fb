-- Pairs of rows whose images are the same or nearly so, within a patient too.
--     -v collection=NAME [-v radius=0.01]
-- The default suits a network's descriptor, whose vectors have length 1.
\ir collection.sql
\if :{?radius} \else \set radius 0.01 \endif

select id_a, id_b, distance from cbidr.pairs(:'collection', :'radius', same_patient => true) order by distance, id_a, id_b;
