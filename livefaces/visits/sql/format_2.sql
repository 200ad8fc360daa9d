-- It only adds to format 1.
CREATE TABLE guesses (visit TEXT PRIMARY KEY REFERENCES visits ON DELETE CASCADE, guess TEXT NOT NULL);

-- On this local day, a camera gave pictures and could have named this person.
CREATE TABLE watched (day TEXT, camera TEXT, name TEXT, PRIMARY KEY (day, camera, name));

-- What the user has said of a visit, which a running camera must not undo. A taught sample is known by its digest.
CREATE TABLE decisions (visit TEXT, kind TEXT, sample TEXT, time REAL NOT NULL, PRIMARY KEY (kind, visit, sample));

-- Those that were begun and are not finished.
CREATE TABLE renames (old TEXT PRIMARY KEY, new TEXT NOT NULL);
