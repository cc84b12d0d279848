/** Puts in place what the agent needs at a peer, as far as its rights go. */
import { setTimeout as sleep } from 'node:timers/promises';
import { CRD_REVISION, CRD_REVISION_ANNOTATION } from '../api/crd.ts';
import { API_VERSION, GROUP, type PeerName } from '../api/names.ts';
import { type KubeObject, refOf } from '../api/object.ts';
import type { Log } from '../lib/log.ts';
import type { KubeClient } from './client.ts';
import { ignoring, isStatus } from './errors.ts';
import { NAMESPACES } from './kinds.ts';

/** Only its metadata is ever needed, and the schema is large. */
export const PXE_CRD = {
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  name: `pxes.${GROUP}`,
  metadataOnly: true,
};

export const crdRevision = (crd: KubeObject | undefined): number =>
  Number(crd?.metadata.annotations?.[CRD_REVISION_ANNOTATION] ?? 0);

const UPGRADE_CRDS: Record<PeerName, string> = {
  cluster: 'run "pxelet setup"',
  hub: 'upgrade pxelet at the hub, and run "pxelet hub enroll SITE" there for any site',
};

/** An older CRD would refuse every status that has a new field, and with it the record of an install. */
export async function refuseOlderCrds(client: KubeClient, peer: PeerName): Promise<void> {
  // Without the right to check, the server still refuses and names each field that it does not know.
  const crd = await client.get(PXE_CRD).catch(ignoring(403));
  if (crd && crdRevision(crd) < CRD_REVISION)
    throw new Error(
      `the ${peer}'s CRDs are too old: they have revision ${crdRevision(crd)}, and this pxelet needs ${CRD_REVISION}: ${UPGRADE_CRDS[peer]}`,
    );
}

const DISCOVERY_TRIES = 50;

/** Installs or upgrades, and never downgrades. */
export async function ensureCrd(
  client: KubeClient,
  crd: KubeObject,
): Promise<'installed' | 'upgraded' | undefined> {
  const live = await client.get({ ...refOf(crd), metadataOnly: true });
  if (crdRevision(live) >= crdRevision(crd)) return undefined;
  await client.apply(crd);
  // The server lists a new kind a moment after it has taken the CRD.
  const kind = { apiVersion: API_VERSION, kind: (crd.spec as { names: { kind: string } }).names.kind };
  for (let tries = 0; tries < DISCOVERY_TRIES && !(await client.resource(kind)); tries++) await sleep(200);
  return live ? 'upgraded' : 'installed';
}

export async function ensureCrds(
  client: KubeClient,
  crds: KubeObject[],
  log: Pick<Log, 'info' | 'warn'>,
): Promise<void> {
  for (const crd of crds) {
    const fields = { crd: crd.metadata.name };
    try {
      const change = await ensureCrd(client, crd);
      if (change) log.info(fields, `${change} a CRD`);
    } catch (error) {
      if (!isStatus(error, 403)) throw error;
      log.warn(fields, 'not permitted to check or install a CRD: run "pxelet setup"');
    }
  }
}

export async function ensureNamespace(client: KubeClient, name: string): Promise<void> {
  // If it is missing and may not be created, the caller's next request fails and says so.
  try {
    if (!(await client.get({ ...NAMESPACES, name })))
      await client.create({ ...NAMESPACES, metadata: { name } });
  } catch (error) {
    if (!isStatus(error, 403, 409)) throw error;
  }
}
