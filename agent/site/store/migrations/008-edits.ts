export default `
CREATE TABLE applied_files (
  id INTEGER PRIMARY KEY,
  pxe TEXT NOT NULL,
  file TEXT NOT NULL,
  export TEXT NOT NULL,
  spec TEXT NOT NULL,
  UNIQUE (pxe, file, export)
) STRICT;

CREATE TABLE past_images (
  id INTEGER PRIMARY KEY,
  pxe TEXT NOT NULL,
  last_revision INTEGER NOT NULL,
  next_revision INTEGER NOT NULL,
  files TEXT NOT NULL
) STRICT;

CREATE TABLE pins (pxe TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
`;
