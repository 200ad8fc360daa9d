-- With a null :cutoff, every visit stays. A row from before format 3 has the trusted time `end - :origin`.
DELETE FROM visits WHERE end < :cutoff
AND coalesce((SELECT trusted_time FROM details WHERE visit = id), end - :origin) <= :max_trusted_time;
INSERT INTO expiry SELECT :cutoff WHERE changes() > 0;
-- A cutoff in the future came from a wrong clock.
DELETE FROM expiry WHERE changes() > 0 AND cutoff > :now;
DELETE FROM expiry WHERE rowid != (SELECT rowid FROM expiry ORDER BY cutoff DESC LIMIT 1);
DELETE FROM coverage WHERE end < :cutoff AND trusted_time <= :max_trusted_time;
DELETE FROM decisions WHERE time < :cutoff AND NOT EXISTS (SELECT 1 FROM visits WHERE id = visit);

-- With a null :picture_days, each picture keeps the date that it was given.
UPDATE pictures SET expires = (SELECT end + :picture_days * 86400 FROM visits WHERE id = visit)
WHERE :picture_days IS NOT NULL AND expires > (SELECT end + :picture_days * 86400 FROM visits WHERE id = visit);

DELETE FROM pictures WHERE :picture_days = 0;
DELETE FROM pictures WHERE expires <= :now AND expires <= (
    SELECT end + :trusted_time - coalesce(trusted_time, end - :origin)
    FROM visits LEFT JOIN details ON details.visit = id WHERE id = pictures.visit
);
