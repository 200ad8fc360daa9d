-- `VisitStore.save_names` writes the name.
UPDATE visits SET start = :start, end = :end WHERE id = :visit;
INSERT OR IGNORE INTO visits SELECT :visit, NULL, :start, :end, :source, :camera
WHERE NOT EXISTS (SELECT 1 FROM decisions WHERE kind = 'deleted' AND visit = :visit);

REPLACE INTO details SELECT id, :trusted_time, :stranger, :is_motionless FROM visits WHERE id = :visit;

DELETE FROM guesses WHERE visit = :visit;
INSERT INTO guesses SELECT id, :guess FROM visits WHERE id = :visit AND :guess IS NOT NULL
AND NOT EXISTS (SELECT 1 FROM decisions WHERE kind = 'declined' AND visit = :visit);

REPLACE INTO pictures SELECT id, :expires, :jpeg FROM visits WHERE id = :visit AND :jpeg IS NOT NULL
AND NOT EXISTS (SELECT 1 FROM decisions WHERE kind = 'forgotten' AND visit = :visit);
