export default `
CREATE TABLE leases (
  address TEXT PRIMARY KEY,
  mac TEXT NOT NULL,
  machine TEXT,
  written_at INTEGER NOT NULL,
  expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
`;
