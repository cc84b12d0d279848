/** Turns one PXE's newest revision into its plan, as far as that is possible now. */
import type { AssetSource, AssetState } from '../api/asset.ts';
import { LIMITS } from '../api/limits.ts';
import { type Named, refOf } from '../api/object.ts';
import { type PxeSpec, pxeSpec } from '../api/pxe.ts';
import type { RawSpec } from '../api/spec.ts';
import type { AwaitedAsset } from '../api/status.ts';
import { problemsOf } from '../lib/input/problems.ts';
import { digest } from '../lib/json.ts';
import { forEachPaced } from '../lib/wait.ts';
import type { Networks } from './networks.ts';
import { placeholderAssets } from './render/facts.ts';
import { renderManifests } from './render/manifests.ts';
import { renderPlan } from './render/objects.ts';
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
  const { machines, install, suspend } = spec;
  const { binary, images } = last.spec.k3s ?? {};
  const k3s = spec.k3s ? { ...spec.k3s, binary, images } : last.spec.k3s;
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
    if (assets[field]?.folder && !field.startsWith('assets.'))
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

/** Throws the first problem. */
export function parseSpec(spec: RawSpec): PxeSpec {
  if (Buffer.byteLength(JSON.stringify(spec)) > LIMITS.specBytes) {
    const message = `is larger than the limit of ${LIMITS.specBytes} bytes: make large files assets`;
    throw new PlanError({ path: ['spec'], message });
  }
  const parsed = pxeSpec.safeParse(spec);
  if (parsed.success) return parsed.data;
  const [{ path, message } = { path: [], message: 'is invalid' }] = problemsOf(parsed.error, pxeSpec);
  throw new PlanError({ path: ['spec', ...path], message });
}

export function checkSiteLimit(spec: PxeSpec, machinesElsewhere: number): void {
  const total = spec.machines.length + machinesElsewhere;
  if (total <= LIMITS.machinesPerSite) return;
  const message = `would bring the site to ${total} machines, and the limit is ${LIMITS.machinesPerSite}`;
  throw new PlanError({ path: ['spec', 'machines'], message });
}

/** Renders everything once, so that a fault shows now and not when a machine boots. */
export async function checkRendering(plan: Plan, networks: Pick<Networks, 'likelyFacts'>): Promise<void> {
  const deadline = performance.now() + LIMITS.planMs;
  await forEachPaced(renderPlan(plan, networks.likelyFacts), () => {
    if (performance.now() < deadline) return;
    const message = `the templates of all machines take longer than the limit of ${LIMITS.planMs / 1000} s to render`;
    throw new PlanError({ path: ['spec', 'files'], message });
  });
}
