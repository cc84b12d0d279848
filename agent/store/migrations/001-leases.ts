export default `
CREATE TABLE leases (
  address TEXT PRIMARY KEY,
  mac TEXT NOT NULL,
  expires_at INTEGER NOT NULL
) STRICT;
`;
