export default `
CREATE TABLE installs (name TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;
CREATE TABLE forgotten (name TEXT NOT NULL, uid TEXT NOT NULL, PRIMARY KEY (name, uid)) STRICT;

-- The files of an image that have left whole, until all have.
CREATE TABLE deliveries (token TEXT NOT NULL, file TEXT NOT NULL, PRIMARY KEY (token, file)) STRICT;
CREATE TABLE booted (name TEXT PRIMARY KEY) STRICT;

-- A PXE starts no install while the peer's install records are unread.
CREATE TABLE holds (pxe TEXT NOT NULL, peer TEXT NOT NULL, PRIMARY KEY (pxe, peer)) STRICT;

CREATE TABLE nodes (name TEXT PRIMARY KEY, uid TEXT NOT NULL, ready INTEGER NOT NULL) STRICT;
CREATE TABLE node_deletions (uid TEXT PRIMARY KEY, name TEXT NOT NULL) STRICT;

CREATE TABLE steps (
  id INTEGER PRIMARY KEY,
  machine TEXT NOT NULL,
  at INTEGER NOT NULL,
  kind TEXT NOT NULL,
  message TEXT NOT NULL
) STRICT;
CREATE INDEX steps_by_machine ON steps (machine, id);

CREATE TABLE discovered (mac TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
`;
