export default `
CREATE TABLE assets (
  sha256 TEXT PRIMARY KEY,
  size INTEGER NOT NULL
) STRICT;
`;
