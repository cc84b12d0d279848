export default `
CREATE TABLE orders (key TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;

-- Each machine's entry as it was last searched for requests. While it is empty every entry is new,
-- so an install that was pending before this format gets its order at the next start.
CREATE TABLE entries (key TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;

ALTER TABLE nodes ADD COLUMN uuid TEXT;

INSERT INTO facts SELECT DISTINCT 'fence.' || peer, 'restored' FROM holds;
DROP TABLE holds;
`;
