-- The visits themselves follow the change log. A merge runs this just before its change is appended.
UPDATE guesses SET guess = :new WHERE guess = :old;
UPDATE known_people SET name = NULL, merge = (SELECT coalesce(max(id), 0) + 1 FROM changes)
WHERE name = :old AND :is_merge;
UPDATE OR IGNORE known_people SET name = :new WHERE name = :old;
DELETE FROM known_people WHERE name = :old;
DELETE FROM renames WHERE old = :old;
