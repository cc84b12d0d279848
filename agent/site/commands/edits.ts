/** Edits made on site. They need no peer, and take effect for booting before they are acknowledged. */
import { isDeepStrictEqual as same } from 'node:util';
import { canonicalSpec, machineEntries, type RawSpec } from '../../api/spec.ts';
import { newWipes, type Wipe } from '../machines/wipes.ts';
import { checkRendering, checkSiteLimit, parseSpec } from '../plan-pxe.ts';
import { placeholderAssets, placeholderSecret } from '../render/facts.ts';
import { assetFields, PlanError, type Secrets } from '../render/plan.ts';
import type { Site } from '../site.ts';
import { pxeStatus } from '../status.ts';
import type { LocalMetadata, StoredPxe } from '../store/pxes.ts';

export interface EditResult {
  name: string;
  change: 'created' | 'configured' | 'unchanged' | 'deleted';
  wipes: Wipe[];
  /** Why the PXE is not Ready, if it is not. */
  notReady?: string;
}

export interface Edit {
  name: string;
  spec: RawSpec;
  metadata?: LocalMetadata;
}

export function livingPxe(site: Pick<Site, 'store'>, name: string): StoredPxe | undefined {
  const pxe = site.store.pxes.get(name);
  return pxe?.deleted ? undefined : pxe;
}

export function requirePxe(site: Pick<Site, 'store'>, name: string): StoredPxe {
  const pxe = livingPxe(site, name);
  if (!pxe) throw new Error(`there is no PXE ${name}: "pxelet get pxes" lists them`);
  return pxe;
}

/** How many machines the other PXEs will have once these edits are made. */
function machinesBeside(site: Site, name: string, edits: Edit[]): number {
  const counts = new Map<string, number>();
  for (const [other, { plan }] of site.store.plans.current()) counts.set(other, plan.spec.machines.length);
  for (const edit of edits) counts.set(edit.name, machineEntries(edit.spec).length);
  counts.delete(name);
  return [...counts.values()].reduce((sum, count) => sum + count, 0);
}

/** Throws a `PlanError` for whatever can be known now to keep the spec from being planned. */
export async function checkEdit(
  site: Site,
  { name, spec: raw }: Edit,
  given: Secrets = {},
  together: Edit[] = [],
): Promise<void> {
  const spec = parseSpec(raw);
  checkSiteLimit(spec, machinesBeside(site, name, together));
  for (const { path, source } of assetFields(spec)) {
    const message = await site.assets.check(source);
    if (message) throw new PlanError({ path, message });
  }
  // A Secret that is missing may yet come from the cluster.
  const secretOf = (secret: string): Secrets[string] =>
    (Object.hasOwn(given, secret) ? given[secret] : site.store.secrets.get(secret)) ??
    placeholderSecret(secret);
  const secrets = Object.fromEntries(spec.secrets.map((secret) => [secret, secretOf(secret)]));
  const { namespace } = site.config().cluster;
  await checkRendering({ name, namespace, spec, assets: placeholderAssets(spec), secrets }, site.networks);
}

export function previewEdit(site: Site, { name, spec, metadata }: Edit): EditResult {
  const old = livingPxe(site, name);
  const unchanged = same(old?.spec, spec) && (!metadata || same(old?.metadata, metadata));
  return {
    name,
    change: !old ? 'created' : unchanged ? 'unchanged' : 'configured',
    wipes: newWipes(site.store, old?.spec, spec),
  };
}

/** Stores the edits, and whatever `also` writes, in one commit. It is made before the first `await`. */
export async function commitEdits(site: Site, edits: Edit[], also?: () => void): Promise<EditResult[]> {
  const { store } = site;
  const results = edits.map((edit) => previewEdit(site, edit));
  store.transaction(() => {
    also?.();
    edits.forEach(({ name, spec, metadata }, index) => {
      if (results[index]?.change !== 'unchanged') store.pxes.save(name, spec, 'site', metadata);
    });
  });
  // An unchanged PXE is planned again too: the files that it names may have changed.
  for (const { name } of edits) site.planner.request(name);
  await site.planner.settled();
  return results.map((result) => {
    const pxe = livingPxe(site, result.name);
    const ready = pxe && pxeStatus(site, pxe, 'site').conditions.find(({ type }) => type === 'Ready');
    return ready?.status === 'False' && ready.reason !== 'ApplyFailed'
      ? { ...result, notReady: ready.message }
      : result;
  });
}

/** Changes part of a PXE. If a peer's edit arrives during the checks, the change is made again on top of it. */
export async function changePxe(
  site: Site,
  name: string,
  change: (spec: RawSpec) => RawSpec,
): Promise<EditResult[]> {
  for (;;) {
    const { revision, spec } = requirePxe(site, name);
    const edit = { name, spec: canonicalSpec(change(spec)) };
    await checkEdit(site, edit);
    if (site.store.pxes.revisionOf(name) === revision) return commitEdits(site, [edit]);
  }
}

export async function deletePxe(site: Site, name: string): Promise<EditResult> {
  site.store.pxes.bury(name, requirePxe(site, name).spec, 'site');

  await site.planner.settled();
  return { name, change: 'deleted', wipes: [] };
}
