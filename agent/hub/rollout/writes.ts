/** What a rollout writes to a site's PXE. Each write may be repeated, and none deletes the PXE. */
import { API_VERSION } from '../../api/names.ts';
import type { ObjectRef } from '../../api/object.ts';
import {
  fingerprint,
  markOf,
  ROLLOUT_ANNOTATION,
  ROLLOUT_MANAGER,
  type RolloutMark,
} from '../../api/rollout.ts';
import { canonicalSpec, childShape, type RawSpec, SPEC } from '../../api/spec.ts';
import type { PxeStatus } from '../../api/status.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isRecord, type Shape } from '../../lib/json.ts';
import { getField, setField } from '../../site/merge/fields.ts';
import { changedFields } from '../../site/merge/merge.ts';

const pxeRef = (namespace: string, name: string): ObjectRef => ({
  apiVersion: API_VERSION,
  kind: 'PXE',
  namespace,
  name,
});

/** The paths of the values that a spec sets. */
function fieldsOf(shape: Shape | undefined, value: unknown): string[][] {
  if (!shape || !isRecord(value)) return [[]];
  return Object.entries(value).flatMap(([key, child]) =>
    fieldsOf(childShape(shape, key), child).map((path) => [key, ...path]),
  );
}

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
    kept: fieldsOf(SPEC, given).flatMap((path) => {
      const is = fingerprint(getField(after, path));
      return is === fingerprint(getField(before, path)) ? { path, is } : [];
    }),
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
