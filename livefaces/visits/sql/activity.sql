-- The spans of the named visits from ?1 to ?2 on camera ?3, merged by quarter of an hour. Every time zone's midnight
-- is on such a boundary, so a span covers the same local days as its visits do.
SELECT min(start), max(end) FROM visits
WHERE start >= (SELECT min(start) FROM visits INDEXED BY by_end WHERE end >= ?1) AND start < ?2 AND +end >= ?1
AND +name NOTNULL AND (?3 IS NULL OR camera = ?3)
GROUP BY CAST(start / 900 AS INTEGER)
