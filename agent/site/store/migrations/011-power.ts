export default `
CREATE TABLE power (key TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
`;
