export default `
CREATE TABLE pxes (
  name TEXT PRIMARY KEY,
  revision INTEGER NOT NULL,
  born INTEGER NOT NULL,      -- the revision that last created it
  deleted INTEGER NOT NULL,   -- a tombstone keeps its last spec
  spec TEXT NOT NULL,
  metadata TEXT NOT NULL,
  plan INTEGER                -- its last good plan
) STRICT;

CREATE TABLE revisions (
  pxe TEXT NOT NULL,
  revision INTEGER NOT NULL,
  source TEXT NOT NULL,
  at INTEGER NOT NULL,
  deleted INTEGER NOT NULL,
  spec TEXT NOT NULL,
  PRIMARY KEY (pxe, revision)
) STRICT;

CREATE TABLE plans (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  pxe TEXT NOT NULL,
  revision INTEGER NOT NULL,
  image TEXT NOT NULL,
  assets TEXT NOT NULL,
  body TEXT NOT NULL
) STRICT;

CREATE TABLE secrets (
  name TEXT PRIMARY KEY,
  data TEXT,                  -- null while neither the site nor the cluster has it
  cluster_digest TEXT,        -- of the cluster's copy when it was last read
  cluster_versions TEXT       -- a JSON list of the versions read; null until the cluster has been asked
) STRICT;

CREATE TABLE facts (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
`;
