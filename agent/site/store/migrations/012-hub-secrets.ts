export default `
-- seen: the digests of the versions that were read before.
CREATE TABLE hub_secrets (name TEXT PRIMARY KEY, version TEXT NOT NULL, data TEXT NOT NULL, seen TEXT NOT NULL) STRICT;
`;
