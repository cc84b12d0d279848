/** Edits made on site. They need no peer, and take effect for booting before they are acknowledged. */
import { isDeepStrictEqual as same } from 'node:util';
import { ownNamespaces, siteName } from '../../api/config.ts';
import { assetFields, PlanError, type Secrets } from '../../api/plan.ts';
import { sourcesOf } from '../plan/planner.ts';
import { parseSpec } from '../plan/pxe.ts';
import type { Site } from '../site.ts';
import { pxeStatus } from '../status/pxe.ts';
import { pinOf } from '../store/images.ts';
import type { StoredPxe } from '../store/pxes.ts';
import type { Editor } from './apply.ts';
import { baseOfExport } from './exports.ts';
import { factsOf, noSuchPxe } from './facts.ts';
import {
  checkSpec,
  type Edit,
  type EditResult,
  previewEdit,
  type Proposal,
  watchOutcome,
} from './proposal.ts';

export function livingPxe(site: Pick<Site, 'store'>, name: string): StoredPxe | undefined {
  const pxe = site.store.pxes.get(name);
  return pxe?.deleted ? undefined : pxe;
}

export function requirePxe(site: Pick<Site, 'store'>, name: string): StoredPxe {
  const pxe = livingPxe(site, name);
  if (!pxe) throw noSuchPxe(name);
  return pxe;
}

/** Throws a `PlanError` for whatever can be known now to keep the spec from being planned. */
export async function checkEdit(
  site: Site,
  edit: Edit,
  given: Secrets = {},
  together: Edit[] = [],
): Promise<void> {
  const { pins = site.store.images.pins(edit.name) } = edit;
  const spec = parseSpec(edit.spec);
  for (const { path, source } of assetFields(spec)) {
    const message = !pinOf(pins, source) && (await site.assets.check(source));
    if (message) throw new PlanError({ path, message });
  }
  const message = spec.image && site.assets.checkInstaller(spec.image.arch);
  if (message) throw new PlanError({ path: ['spec', 'image'], message });
  await checkSpec(factsOf(site), edit, together, {
    namespace: site.config().cluster.namespace,
    site: siteName(site.config()),
    secretOf: (name) => (Object.hasOwn(given, name) ? given[name] : site.store.secrets.get(name)),
    networkOf: site.networks.likelyFacts,
  });
}

/** Stores the edits in one commit, which is made before the first `await`. */
export async function commitEdits(
  site: Site,
  edits: Edit[],
  { authority = 'edit', secrets, record, wipes }: Omit<Proposal, 'edits'> = {},
): Promise<EditResult[]> {
  const { store, machines, planner } = site;
  const facts = factsOf(site);
  const previews = edits.map((edit) => previewEdit(facts, edit));
  const outcome = watchOutcome(facts, previews, wipes);
  function write(): void {
    record?.(store, { ...machines.askerOf('site'), inherited: undefined });
    for (const [name, data] of Object.entries(secrets?.values ?? {}))
      store.secrets.saveLocal(name, { ...(secrets?.keepsKeys && store.secrets.get(name)), ...data });
    edits.forEach(({ name, spec, metadata, applied, pins }, index) => {
      if (applied) store.appliedFiles.save(name, applied);
      if (pins) store.images.setPins(name, pins);
      if (previews[index]?.change !== 'unchanged') store.pxes.save(name, spec, 'site', metadata);
    });
  }
  machines.asking(authority === 'inherited' ? undefined : authority, () => store.transaction(write));
  for (const { name, wipes } of authority === 'inherited' ? [] : previews)
    if (wipes.some(({ why }) => why === 'netboot')) machines.fences.exempt(name);

  // An unchanged PXE is planned again too: the files that it names may have changed.
  for (const { name } of edits) planner.request(name);
  await planner.settled();
  return outcome().map((result) => withReadiness(site, result));
}

function withReadiness(site: Site, result: EditResult): EditResult {
  const pxe = livingPxe(site, result.name);
  const ready = pxe && pxeStatus(site, pxe, 'site').conditions.find(({ type }) => type === 'Ready');
  return ready?.status === 'False' && ready.reason !== 'ApplyFailed'
    ? { ...result, notReady: ready.message }
    : result;
}

export async function deletePxe(site: Site, name: string): Promise<EditResult> {
  const { spec } = requirePxe(site, name);
  const deleted: EditResult = { name, change: 'deleted', wipes: [] };
  const outcome = watchOutcome(factsOf(site), [deleted]);
  site.store.pxes.bury(name, spec, 'site');
  await site.planner.settled();
  return outcome()[0] ?? deleted;
}

export function siteEditor(site: Site): Editor {
  const { store, planner, assets } = site;
  return {
    facts: factsOf(site),
    namespaces: ownNamespaces(site.config()),
    check: (...args) => checkEdit(site, ...args),
    commit({ edits, ...rest }) {
      // The download's server or the uplink may have been repaired before this apply.
      for (const { spec, applied } of edits)
        for (const source of applied ? sourcesOf(spec) : []) assets.retry(source);
      return commitEdits(site, edits, rest);
    },
    baseOfExport: (name, ...rest) => baseOfExport(store, requirePxe(site, name), ...rest),
    // A file that is new here is taken to know the PXE as it was created.
    lastApplied: (name, path) =>
      (
        store.appliedFiles.of(name).findLast(({ file }) => file === path) ??
        store.pxes.history(name).find(({ revision }) => revision === requirePxe(site, name).born)
      )?.spec ?? {},
    changeOfSecret(name, data) {
      const old = store.secrets.get(name);
      return Promise.resolve(!old ? 'created' : same(old, data) ? 'unchanged' : 'configured');
    },
    async hasAssets(name) {
      // The new image may be a file that was overwritten a moment ago.
      planner.request(name);
      await planner.settled();
      return !planner.outcome(name)?.awaited.length;
    },
  };
}
