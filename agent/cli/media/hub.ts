/** What a stick takes from the hub: the site's PXEs, their Secrets, and a credential. */
import { type SiteIdentity, stickAccountOf } from '../../api/enrolment.ts';
import { leaseRef } from '../../api/lease.ts';
import { API_VERSION, SERVER_TOKEN_SECRET, SYNC_LABEL } from '../../api/names.ts';
import { secretNames } from '../../api/spec.ts';
import { issueBootstrap } from '../../hub/enroll.ts';
import { enrolledIdentity } from '../../hub/rbac.ts';
import { admitStick } from '../../hub/stick.ts';
import type { KubeClient } from '../../kube/client.ts';
import { toYaml } from '../../lib/input/documents.ts';
import { readCopy } from '../../peers/sync/copy.ts';
import { pull } from '../../peers/sync/pull.ts';
import type { Site } from '../../site/site.ts';
import { decodeSecretData } from '../../site/store/secrets.ts';

/** Throws unless the site is enrolled, and has never run. */
export async function newSite(client: KubeClient, site: string): Promise<SiteIdentity> {
  const identity = await enrolledIdentity(client, site);
  if (!identity) throw new Error(`the site ${site} is not enrolled: run "pxelet hub enroll ${site}"`);
  const machines = { apiVersion: API_VERSION, kind: 'PXEMachine', namespace: site, metadataOnly: true };
  if ((await client.get(leaseRef(site))) ?? (await client.list(machines)).items[0])
    throw new Error(
      `the site ${site} has run already, and a stick founds a new cluster: ` +
        'if all its boxes are lost, revoke it, delete its namespace and enrol it again',
    );
  return identity;
}

/** As a sync does it, so that whatever the hub changes until the site first connects merges as an ordinary edit. */
export async function pullSite(
  client: KubeClient,
  { store, machines }: Site,
  namespace: string,
): Promise<void> {
  const { items } = await client.list({ apiVersion: API_VERSION, kind: 'PXE', namespace });
  const copies = items.map(readCopy).filter(({ deleting }) => !deleting);
  if (copies.length === 0)
    throw new Error(
      `the site ${namespace} has no PXE yet: check that a valid rollout selects it, and that "pxelet hub run" is running`,
    );
  for (const name of new Set(copies.flatMap(({ spec }) => secretNames(spec)))) {
    if (name === SERVER_TOKEN_SECRET) continue;
    const secret = await client.get({ apiVersion: 'v1', kind: 'Secret', namespace, name });
    if (secret?.metadata.labels?.[SYNC_LABEL] !== 'true') continue;
    const data = decodeSecretData(secret.data as Record<string, string> | undefined);
    store.secrets.saveFromHub(name, { version: secret.metadata.resourceVersion ?? '', data });
  }
  for (const copy of copies) {
    const { name } = copy.object.metadata;
    pull({ store, peer: 'hub', name, copy, base: undefined, asker: () => machines.askerOf('hub') });
  }
}

export async function issueStickCredential(
  client: KubeClient,
  identity: SiteIdentity,
  options: { server: string; ttlMs: number },
): Promise<{ kubeconfig: string; expiresAt: string }> {
  await admitStick(client, identity);
  const { kubeconfig, expiresAt } = await issueBootstrap(client, identity, {
    ...options,
    account: stickAccountOf(identity),
  });
  return { kubeconfig: toYaml(kubeconfig), expiresAt };
}
