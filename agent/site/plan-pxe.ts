/** Turns one PXE's newest revision into its plan, as far as that is possible now. */
import type { AssetSource, AssetState } from '../api/asset.ts';
import { type Named, refOf } from '../api/object.ts';
import type { PxeSpec } from '../api/pxe.ts';
import type { AwaitedAsset } from '../api/status.ts';
import { digest } from '../lib/digest.ts';
import { checkRendering, checkSiteLimit, parseSpec } from './check.ts';
import type { Networks } from './networks.ts';
import { placeholderAssets } from './render/facts.ts';
import { renderManifests } from './render/manifests.ts';
import { assetFields, imageId, type Plan, PlanError, type Secrets } from './render/plan.ts';
import type { StoredPxe } from './store/pxes.ts';
import type { Store } from './store/store.ts';
import { grantClaims, heldByOthers } from './uniqueness.ts';

export interface PlanOutcome {
  revision: number;
  /** Why the revision cannot be planned. The last good plan, if there is one, serves on. */
  problem?: {
    reason: 'Invalid' | 'AssetMissing' | 'SecretMissing' | 'RenderFailed' | 'StoreFailed';
    message: string;
  };
  clashes: string[];
  awaited: AwaitedAsset[];
  /** The id of the image that the revision names, once every digest is known. */
  wantedImage?: string;
  /** The manifests that the revision will have once its assets are here. */
  upcoming?: Named;
  /** A copy into the store took long and failed, so it is not to be tried again soon. */
  costly?: boolean;
}

export interface PlanParts {
  store: Store;
  namespace: string;
  networks: Networks;
  resolve(source: AssetSource): Promise<AssetState>;
}

export async function planPxe(parts: PlanParts, pxe: StoredPxe): Promise<PlanOutcome> {
  const { store, namespace, networks } = parts;
  const outcome: PlanOutcome = { revision: pxe.revision, clashes: [], awaited: [] };
  let reason: NonNullable<PlanOutcome['problem']>['reason'] = 'Invalid';
  try {
    const wanted = parseSpec(pxe.spec);
    reason = 'AssetMissing';
    const assets = await gatherAssets(parts, wanted, outcome);
    reason = 'SecretMissing';
    const secrets = gatherSecrets(store, wanted);

    reason = 'Invalid';
    const last = store.plans.current().get(pxe.name);
    const others = heldByOthers(store, pxe.name);
    const { machines, clashes } = grantClaims(wanted.machines, last?.plan.spec.machines ?? [], others);
    const spec = { ...wanted, machines };
    checkSiteLimit(spec, others.machineCount);
    outcome.clashes = clashes;

    reason = 'RenderFailed';
    let [plan, revision]: [Plan, number] = [
      { name: pxe.name, namespace, spec, assets, secrets },
      pxe.revision,
    ];
    if (outcome.awaited.length) {
      await checkRendering(plan, networks);
      outcome.upcoming = renderManifests(plan, networks.likelyFacts()).map((object) => ({
        ref: refOf(object),
      }));
      if (!last) return outcome;
      [plan, revision] = [withOldImage(plan, last.plan), last.revision];
    }
    await checkRendering(plan, networks);
    const isNews = revision !== last?.revision || digest(plan) !== digest(last.plan);
    if (isNews && store.pxes.revisionOf(pxe.name) === pxe.revision) store.plans.save(plan, revision);
    return outcome;
  } catch (error) {
    if (!(error instanceof PlanError)) throw error;
    return { ...outcome, problem: { reason, message: error.message } };
  }
}

/** Templates and policy belong with their image, so they wait with it. The values that they read go ahead. */
function withOldImage({ spec, secrets }: Plan, last: Plan): Plan {
  const { machines, install, suspend, k3s = last.spec.k3s } = spec;
  const vars = { ...last.spec.vars, ...spec.vars };
  return {
    ...last,
    spec: { ...last.spec, machines, install, suspend, k3s, vars },
    secrets: { ...last.secrets, ...secrets },
  };
}

/** Placeholders stand in for the assets that `outcome.awaited` then names. */
async function gatherAssets(parts: PlanParts, spec: PxeSpec, outcome: PlanOutcome): Promise<Plan['assets']> {
  const assets = placeholderAssets(spec);
  const fields = await Promise.all(
    assetFields(spec).map(async (field) => ({ ...field, found: await parts.resolve(field.source) })),
  );

  for (const { field, found } of fields) {
    if (found.state === 'ready') assets[field] = found.asset;
    else outcome.awaited.push({ field: `spec.${field}`, ...progressOf(found) });
  }
  for (const { field, path, source, found } of fields) {
    if (found.state === 'failed' && 'path' in source) throw new PlanError({ path, message: found.reason });
    if (assets[field]?.folder && field.startsWith('boot.'))
      throw new PlanError({ path, message: 'is a folder, and must be a file' });
  }
  if (fields.every(({ source, found }) => 'url' in source || found.state === 'ready'))
    outcome.wantedImage = imageId(assets);
  return assets;
}

function progressOf(found: Exclude<AssetState, { state: 'ready' }>): Omit<AwaitedAsset, 'field'> {
  if (found.state !== 'downloading') return found;
  const { receivedBytes, totalBytes } = found;
  return {
    state: 'downloading',
    percent: totalBytes ? Math.floor((receivedBytes / totalBytes) * 10) * 10 : 0,
  };
}

function gatherSecrets(store: Store, spec: PxeSpec): Secrets {
  const entries = spec.secrets.map((name, index) => {
    const data = store.secrets.get(name);
    const message = `the Secret ${name} is not on site: create it in the cluster, or give it to "pxelet apply"`;
    if (!data) throw new PlanError({ path: ['spec', 'secrets', index], message });
    return [name, data] as const;
  });
  return Object.fromEntries(entries);
}
