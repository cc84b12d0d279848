/** Who a site is at the hub. */

/**
 * Kubernetes cannot revoke a certificate. So the user's name holds an id that is new whenever a site is
 * enrolled afresh, and a certificate from before a revocation names a user that nothing is granted to.
 */
export interface Identity {
  site: string;
  id: string;
}

const SITE_USER = /^pxelet:site:([a-z0-9-]+):([0-9a-f]+)$/;
const BOOTSTRAP_USER = /^system:serviceaccount:([a-z0-9-]+):pxelet-bootstrap-([0-9a-f]+)$/;

/** The common name of the site's certificate. */
export const userOf = ({ site, id }: Identity): string => `pxelet:site:${site}:${id}`;

/** The service account whose token may ask for that certificate, and do nothing else. */
export const bootstrapAccountOf = ({ id }: Identity): string => `pxelet-bootstrap-${id}`;

function parse(pattern: RegExp, user: string | undefined): Identity | undefined {
  const [, site, id] = pattern.exec(user ?? '') ?? [];
  return site && id ? { site, id } : undefined;
}

export const parseSiteUser = (user: string | undefined): Identity | undefined => parse(SITE_USER, user);
export const parseBootstrapUser = (user: string | undefined): Identity | undefined =>
  parse(BOOTSTRAP_USER, user);
