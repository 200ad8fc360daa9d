-- forget.sql runs first. :aliases is a JSON list of the (name, last_change) pairs in `matches` that refer to this person.
DELETE FROM decisions WHERE visit IN (SELECT id FROM visits WHERE name = :name);
DELETE FROM renames WHERE :name IN (old, new);
DELETE FROM visits WHERE name = :name;
DELETE FROM matches WHERE (name, last_change) IN (SELECT value ->> 0, value ->> 1 FROM json_each(:aliases));
