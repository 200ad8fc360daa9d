-- ?1 is a JSON list of sample groups, and ?2 is a JSON list of names.
SELECT visit FROM matches WHERE sample_group IN (SELECT value FROM json_each(?1))
UNION SELECT id FROM visits WHERE name IN (SELECT value FROM json_each(?2))
