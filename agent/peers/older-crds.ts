/**
 * A peer may have the CRDs of an earlier release, which the agent has no right to upgrade. It would refuse
 * a whole status for one field that it does not know, so such fields are left out.
 */
import { CRD_REVISION } from '../api/crd.ts';
import { API_VERSION } from '../api/names.ts';
import type { KubeClient } from '../kube/client.ts';
import { crdRevision, PXE_CRD } from '../kube/ensure.ts';
import { isStatus } from '../kube/errors.ts';
import type { Session } from '../kube/session.ts';
import { isRecord } from '../lib/json.ts';
import type { Site } from '../site/site.ts';

/** Gives an object, or part of one, without what the peer's schema of its kind has no place for. */
export type Fit = <T extends { kind: string }>(object: T) => T;

interface Schema {
  properties?: Record<string, Schema>;
  required?: string[];
  items?: Schema;
  enum?: unknown[];
  'x-kubernetes-group-version-kind'?: { kind: string }[];
}

/** While the CRDs are older, it looks for an upgrade at each resync. */
export async function fitToPeer(
  site: Pick<Site, 'store' | 'resyncs' | 'progress'>,
  session: Session,
): Promise<Fit> {
  const { client, log, signal } = session;
  let schemas = (await hasOlderCrds(client)) ? await readSchemas(client) : undefined;
  if (schemas)
    log.warn({}, 'the CRDs are of an earlier release, so the newer fields of a status are left out');

  const checks = session.queue(async () => {
    if (!schemas || (await hasOlderCrds(client))) return;
    schemas = undefined;
    for (const name of site.store.pxes.names()) site.progress.emit(name);
  });
  site.resyncs.on(() => checks.add('the CRDs'), signal);

  return <T extends { kind: string }>(object: T): T => {
    const schema = schemas?.find(
      (each) => each['x-kubernetes-group-version-kind']?.[0]?.kind === object.kind,
    );
    return schema ? (prune(object, { properties: schema.properties }) as T) : object;
  };
}

async function hasOlderCrds(client: KubeClient): Promise<boolean> {
  try {
    return crdRevision(await client.get(PXE_CRD)) < CRD_REVISION;
  } catch (error) {
    // Without the right to look, the published schemas are right in either case.
    if (isStatus(error, 403)) return true;
    throw error;
  }
}

/** From the server's OpenAPI document, because a site may not read the CRD of PXEMachines at the hub. */
async function readSchemas(client: KubeClient): Promise<Schema[]> {
  const path = `/openapi/v3/apis/${API_VERSION}`;
  const { components } = await client.request<{ components: { schemas: Record<string, Schema> } }>(
    'GET',
    path,
  );
  return Object.values(components.schemas);
}

/** Undefined if the schema allows no part of the value. */
function prune(value: unknown, { properties, required = [], items, enum: choices }: Schema): unknown {
  if (choices && !choices.includes(value)) return undefined;
  if (items && Array.isArray(value)) return value.flatMap((item) => prune(item, items) ?? []);
  if (!properties || !isRecord(value)) return value;
  const known = Object.entries(properties).filter(([key]) => key in value);
  const kept = Object.fromEntries(known.map(([key, schema]) => [key, prune(value[key], schema)]));
  return required.every((key) => kept[key] !== undefined) ? kept : undefined;
}
