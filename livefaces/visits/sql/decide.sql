REPLACE INTO decisions VALUES (:visit, :kind, '', :now);
DELETE FROM guesses WHERE :kind = 'declined' AND visit = :visit;
DELETE FROM pictures WHERE :kind = 'forgotten' AND visit = :visit;
DELETE FROM visits WHERE :kind = 'deleted' AND id = :visit;
