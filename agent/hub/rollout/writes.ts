/** What a rollout writes in a site's namespace. Each write may be repeated, and none deletes an object. */
import { API_VERSION, GROUP, SYNC_LABEL } from '../../api/names.ts';
import type { KubeObject, ObjectRef } from '../../api/object.ts';
import {
  fingerprint,
  markOf,
  ROLLOUT_ANNOTATION,
  ROLLOUT_MANAGER,
  type RolloutMark,
} from '../../api/rollout.ts';
import { canonicalSpec, type RawSpec } from '../../api/spec.ts';
import type { PxeStatus } from '../../api/status.ts';
import type { KubeClient } from '../../kube/client.ts';
import { getField, setField } from '../../site/merge/fields.ts';
import { changedFields } from '../../site/merge/merge.ts';

const pxeRef = (namespace: string, name: string): ObjectRef => ({
  apiVersion: API_VERSION,
  kind: 'PXE',
  namespace,
  name,
});

/**
 * Applies a revision to a site's PXE, once. The site may be away already, and not known to be. So the same
 * write notes what it replaces, which a dry run has shown, for `takeBack`.
 */
export async function giveRevision(
  client: KubeClient,
  { site, name, revision, upgrade }: { site: string; name: string; revision: string; upgrade?: number },
  given: RawSpec,
): Promise<void> {
  const live = await client.get(pxeRef(site, name));
  const last = markOf(live);
  if (last?.revision === revision) return;
  const wasSuspended = last?.created && !last.revision;
  const spec = { ...(wasSuspended && { suspend: false }), ...given, upgrade };
  const metadata = { name, namespace: site, resourceVersion: live?.metadata.resourceVersion };
  const object = { apiVersion: API_VERSION, kind: 'PXE', metadata, spec };

  const outcome = await client.applyAs(ROLLOUT_MANAGER, object, { dryRun: true });
  const [before, after] = [canonicalSpec(live?.spec), canonicalSpec(outcome.spec)];
  const mark: RolloutMark = {
    revision,
    upgrades: upgrade !== undefined,
    generation: outcome.metadata.generation,
    created: !live || wasSuspended,
    replaced: changedFields(before, after).map((path) => ({
      path,
      was: getField(before, path),
      is: fingerprint(getField(after, path)),
    })),
  };
  const annotations = { [ROLLOUT_ANNOTATION]: JSON.stringify(mark) };
  await client.applyAs(ROLLOUT_MANAGER, { ...object, metadata: { ...metadata, annotations } });
}

/** Undoes the last write if the site has still not read it. A field that someone has changed since then stays. */
export async function takeBack(
  client: KubeClient,
  site: string,
  name: string,
  revision: string | undefined,
): Promise<void> {
  const live = await client.get(pxeRef(site, name));
  const { generation = 0, created, replaced = [], ...mark } = markOf(live) ?? {};
  const { observedGeneration = 0 } = (live?.status ?? {}) as Partial<PxeStatus>;
  if (!live || mark.revision !== revision || observedGeneration >= generation) return;
  const spec = (created ? [] : replaced).reduce(
    (result, { path, was, is }) =>
      fingerprint(getField(result, path)) === is ? setField(result, path, was) : result,
    canonicalSpec(live.spec),
  );
  const annotations = { ...live.metadata.annotations, [ROLLOUT_ANNOTATION]: JSON.stringify({ created }) };
  await client.update({
    ...live,
    metadata: { ...live.metadata, annotations },
    spec: created ? { ...spec, suspend: true } : spec,
  });
}

/** On a copy of a Secret: which version of which Secret it is. */
const SOURCE_ANNOTATION = `${GROUP}/source`;

export const versionOf = ({ metadata }: KubeObject): string =>
  `${metadata.namespace}/${metadata.name} ${metadata.resourceVersion}`;
/** Nothing for a Secret that is no rollout's copy. */
export const copiedFrom = ({ metadata }: KubeObject): string | undefined =>
  metadata.annotations?.[SOURCE_ANNOTATION];

/** A Secret of that name that someone else has put in the site's namespace stays as it is. */
export async function copySecret(client: KubeClient, source: KubeObject, site: string): Promise<void> {
  const {
    apiVersion,
    kind,
    data,
    metadata: { name },
  } = source;
  const live = await client.get({ apiVersion, kind, namespace: site, name });
  if (live && !copiedFrom(live)) return;
  const marks = { labels: { [SYNC_LABEL]: 'true' }, annotations: { [SOURCE_ANNOTATION]: versionOf(source) } };
  await client.applyAs(ROLLOUT_MANAGER, {
    apiVersion,
    kind,
    metadata: { name, namespace: site, ...marks },
    data,
  });
}
