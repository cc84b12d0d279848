export default `
CREATE TABLE hardware (mac TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
`;
