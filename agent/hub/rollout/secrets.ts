/** Copies a rollout's Secrets into the namespaces of the sites that use them. */
import { GROUP, SYNC_LABEL } from '../../api/names.ts';
import { describeRef, type KubeObject } from '../../api/object.ts';
import { ROLLOUT_MANAGER, type Revision, type RolloutSpec } from '../../api/rollout.ts';
import { type RawSpec, secretNames } from '../../api/spec.ts';
import type { KubeClient, ServerClock } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { SECRETS } from '../../kube/kinds.ts';
import { commandToBind, SECRET_ROLES } from '../rbac.ts';

/** On a copy of a Secret: which version of which Secret it is. */
const SOURCE_ANNOTATION = `${GROUP}/source`;
/** Watching the copies would take the right to read every Secret of the hub, so they are read again this often. */
const RECHECK_MS = 10 * 60_000;

/** Returns the Secrets, or a message that says why one cannot be read. */
export async function readSources(
  client: KubeClient,
  wanted: RolloutSpec['secrets'],
): Promise<KubeObject[] | string> {
  const sources: KubeObject[] = [];
  for (const where of wanted) {
    const ref = { ...SECRETS, ...where };
    try {
      const source = await client.get(ref);
      if (!source) return `the hub has no ${describeRef(ref)}: create it, or remove it from spec.secrets`;
      sources.push(source);
    } catch (error) {
      if (!isStatus(error, 403)) throw error;
      return `"pxelet hub run" may not read ${describeRef(ref)}. To allow it, run: ${commandToBind(SECRET_ROLES.read, where.namespace)}`;
    }
  }
  return sources;
}

/**
 * The Secrets that a site may have: those that the revision names for it. A site can edit its own PXE, so that
 * counts only for a Secret which the revision names for no site, such as the password of a machine's BMC.
 */
export function secretsFor({ template, overrides }: Revision): (given: RawSpec, named: string[]) => string[] {
  const assigned = [template, ...overrides.map(({ spec }) => spec)].flatMap(secretNames);
  return (given, named) => {
    const own = secretNames(given);
    return named.filter((name) => own.includes(name) || !assigned.includes(name));
  };
}

/** A Secret of that name that someone else has put in the site's namespace stays as it is. */
export function createCopier(
  client: KubeClient,
  now: ServerClock,
): (source: KubeObject, site: string) => Promise<void> {
  const checked = new Map<string, { version: string; atMs: number }>();
  return async ({ data, metadata: { namespace, name, resourceVersion } }, site) => {
    const [key, version] = [`${site}/${name}`, `${namespace}/${name} ${resourceVersion}`];
    const last = checked.get(key);
    if (last?.version === version && now() - last.atMs < RECHECK_MS) return;
    const live = await client.get({ ...SECRETS, namespace: site, name });
    const copied = live?.metadata.annotations?.[SOURCE_ANNOTATION];
    if (!live || (copied && copied !== version)) {
      const marks = { labels: { [SYNC_LABEL]: 'true' }, annotations: { [SOURCE_ANNOTATION]: version } };
      await client.applyAs(ROLLOUT_MANAGER, {
        ...SECRETS,
        metadata: { name, namespace: site, ...marks },
        data,
      });
    }
    checked.set(key, { version, atMs: now() });
  };
}
