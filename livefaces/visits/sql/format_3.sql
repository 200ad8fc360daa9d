-- Each row is one `Change` as JSON.
CREATE TABLE changes (id INTEGER PRIMARY KEY, body TEXT NOT NULL);

-- The sample groups that matched a visit's face. Only group 0 has a name, which was valid after change `last_change`.
CREATE TABLE matches (
    visit TEXT REFERENCES visits ON DELETE CASCADE, sample_group INTEGER, name TEXT, last_change INTEGER NOT NULL,
    PRIMARY KEY (visit, sample_group)
);

-- `trusted_time` is explained in retention.py. `stranger` is the known stranger whom the face matched.
-- A motionless face is not a visit until the user names it. Its recognised name is in `guesses`.
CREATE TABLE details (
    visit TEXT PRIMARY KEY REFERENCES visits ON DELETE CASCADE, trusted_time REAL NOT NULL, stranger TEXT,
    is_motionless INTEGER NOT NULL
) WITHOUT ROWID;

-- Each row is an interval in which a camera delivered frames.
CREATE TABLE coverage (
    id TEXT PRIMARY KEY, camera TEXT NOT NULL, start REAL NOT NULL, end REAL NOT NULL, trusted_time REAL NOT NULL
);

-- When a running camera first had each person in its model. A merge replaces its source's `name` with its own change
-- id in `merge`, so that an undo restores the time.
CREATE TABLE known_people (name TEXT UNIQUE, since REAL NOT NULL, merge INTEGER);

-- At most one row: visits that ended before this time have been deleted.
CREATE TABLE expiry (cutoff REAL NOT NULL);
