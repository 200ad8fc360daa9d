-- A motionless face that has lost its guess may be this person's too.
DELETE FROM visits WHERE name IS NULL AND id IN (
    SELECT visit FROM details LEFT JOIN guesses USING (visit) WHERE is_motionless AND coalesce(guess, :name) = :name
);
DELETE FROM guesses WHERE guess = :name;
DELETE FROM known_people WHERE name = :name;
