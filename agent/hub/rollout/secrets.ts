/** Copies a rollout's Secrets into the sites' namespaces. */
import { GROUP, SYNC_LABEL } from '../../api/names.ts';
import { describeRef, type KubeObject } from '../../api/object.ts';
import { ROLLOUT_MANAGER, type RolloutSpec } from '../../api/rollout.ts';
import type { KubeClient, ServerClock } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { commandToBind, SECRET_ROLES } from '../rbac.ts';

const SECRETS = { apiVersion: 'v1', kind: 'Secret' };
/** On a copy of a Secret: which version of which Secret it is. */
const SOURCE_ANNOTATION = `${GROUP}/source`;
/** Watching the copies would take the right to read every Secret of the hub, so they are read again this often. */
const RECHECK_MS = 10 * 60_000;

/** Gives the Secrets, or why one of them cannot be had. */
export async function readSources(
  client: KubeClient,
  wanted: RolloutSpec['secrets'],
): Promise<KubeObject[] | string> {
  const sources: KubeObject[] = [];
  for (const where of wanted) {
    const ref = { ...SECRETS, ...where };
    try {
      const source = await client.get(ref);
      if (!source) return `the hub has no ${describeRef(ref)}`;
      sources.push(source);
    } catch (error) {
      if (!isStatus(error, 403)) throw error;
      return `"hub run" may not read ${describeRef(ref)}: ${commandToBind(SECRET_ROLES.read, where.namespace)}`;
    }
  }
  return sources;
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
