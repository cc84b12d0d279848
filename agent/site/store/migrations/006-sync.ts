export default `
CREATE TABLE bases (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  peer TEXT NOT NULL,
  pxe TEXT NOT NULL,
  stamp TEXT NOT NULL,
  uid TEXT,                   -- null until the object that is being created has been seen
  generation INTEGER NOT NULL,
  seen TEXT NOT NULL,
  written INTEGER NOT NULL,
  revision INTEGER NOT NULL,
  spec TEXT NOT NULL
) STRICT;
CREATE INDEX bases_by_pxe ON bases (peer, pxe);

CREATE TABLE sync_states (peer TEXT NOT NULL, pxe TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (peer, pxe)) STRICT;
`;
