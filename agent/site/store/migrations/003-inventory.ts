export default `
CREATE TABLE inventory (
  peer TEXT NOT NULL,
  owner TEXT NOT NULL,
  identity TEXT NOT NULL,
  api_version TEXT NOT NULL,
  kind TEXT NOT NULL,
  namespace TEXT,
  name TEXT NOT NULL,
  group_name TEXT,
  uid TEXT,
  resource_version TEXT,
  digest TEXT,
  stamp TEXT,
  UNIQUE (peer, owner, identity)
) STRICT;
CREATE INDEX inventory_in_order ON inventory (peer, owner);
`;
