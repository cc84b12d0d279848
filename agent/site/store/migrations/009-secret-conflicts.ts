export default `
-- The digest of the last value that the site and the cluster shared.
ALTER TABLE secrets ADD COLUMN base_digest TEXT;
-- The cluster's side of a conflict.
ALTER TABLE secrets ADD COLUMN cluster_data TEXT;
UPDATE secrets SET base_digest = cluster_digest;
`;
