export default `
CREATE TABLE assets (
  sha256 TEXT PRIMARY KEY,
  size INTEGER NOT NULL,
  name TEXT NOT NULL,
  folder INTEGER NOT NULL,
  -- Set from when it is imported by hand until a PXE uses it.
  spare_since INTEGER
) STRICT;

-- The listing of a folder asset.
CREATE TABLE asset_entries (
  folder TEXT NOT NULL,
  subpath TEXT NOT NULL,
  sha256 TEXT NOT NULL,
  size INTEGER NOT NULL,
  PRIMARY KEY (folder, subpath)
) STRICT, WITHOUT ROWID;
CREATE INDEX asset_entries_by_sha256 ON asset_entries (sha256);

-- What each path was when it was last imported.
CREATE TABLE asset_imports (
  source TEXT PRIMARY KEY,
  sha256 TEXT NOT NULL,
  name TEXT NOT NULL,
  -- JSON: each file's digest, with the stamp that tells whether it has changed since.
  files TEXT NOT NULL
) STRICT;
`;
