-- The earliest end time from :earliest to :cutoff of a row that was saved after :max_trusted_time.
SELECT min(end) FROM (
    SELECT end FROM (
        SELECT end FROM visits LEFT JOIN details ON visit = id
        WHERE end BETWEEN :earliest AND :cutoff AND coalesce(trusted_time, end - :origin) > :max_trusted_time
        ORDER BY end LIMIT 1
    )
    UNION ALL SELECT end FROM coverage WHERE end BETWEEN :earliest AND :cutoff AND trusted_time > :max_trusted_time
)
