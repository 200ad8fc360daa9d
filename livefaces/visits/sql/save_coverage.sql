-- If the clock was set, the times that were taken from this interval's start move with it.
UPDATE known_people SET since = :start
WHERE since = (SELECT start FROM coverage WHERE id = :id) AND since != :start AND :is_plausible;
REPLACE INTO coverage VALUES (:id, :camera, :start, :end, :trusted_time);

-- :names is a JSON list.
INSERT INTO known_people SELECT value, :start, NULL FROM json_each(:names) WHERE :is_plausible
ON CONFLICT (name) DO UPDATE SET since = :start WHERE since > :start;
