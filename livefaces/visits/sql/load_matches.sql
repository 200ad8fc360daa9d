-- ?1 is a JSON list of visit ids. A visit without a match gives one row, whose last three columns are null.
SELECT id, visits.name, sample_group, matches.name, last_change
FROM visits LEFT JOIN matches ON visit = id
WHERE id IN (SELECT value FROM json_each(?1))
