-- Times are Unix times.
CREATE TABLE visits (
    id TEXT PRIMARY KEY, name TEXT, start REAL NOT NULL, end REAL NOT NULL, source TEXT NOT NULL, camera TEXT NOT NULL
);
CREATE INDEX by_start ON visits (start);
CREATE INDEX by_end ON visits (end, start);
CREATE INDEX by_name ON visits (name, start);
CREATE INDEX by_camera ON visits (camera, start);

CREATE TABLE pictures (
    visit TEXT PRIMARY KEY REFERENCES visits ON DELETE CASCADE, expires REAL NOT NULL, jpeg BLOB NOT NULL
);
CREATE INDEX by_expiry ON pictures (expires);

CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL);
