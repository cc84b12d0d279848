/** The command `rollback`: back to an earlier spec, and to the files that were served with it. */
import { isDeepStrictEqual as same } from 'node:util';
import {
  canonicalSpec,
  machineEntries,
  type MachineEntry,
  rawMachines,
  type RawSpec,
  specDigest,
} from '../../api/spec.ts';
import { sharesMac } from '../../lib/mac.ts';
import { spentCounter } from '../requests/counters.ts';
import { parseSpec } from '../plan/pxe.ts';
import { assetFields, filesByPath } from '../../api/plan.ts';
import type { Site } from '../site.ts';
import type { FilesByPath, Pin } from '../store/images.ts';
import type { StoredPxe } from '../store/pxes.ts';
import { checkEdit, commitEdits, requirePxe } from './edits.ts';
import type { EditResult } from './proposal.ts';
import { notesOn } from './file-edits.ts';

interface Target {
  spec: RawSpec;
  /** What its paths held, if that is known. */
  files?: FilesByPath;
}

/** Goes back to `revision`, or else undoes the last change that was not of counters alone. A deletion is one. */
export async function rollback(site: Site, name: string, revision?: number): Promise<EditResult[]> {
  const { store, planner } = site;
  // A file that was overwritten a moment ago is the last change, though no plan has it yet.
  planner.request(name);
  await planner.settled();

  const pxe = store.pxes.get(name) ?? requirePxe(site, name);
  const current = pxe.deleted ? {} : pxe.spec;
  const target = revision === undefined ? beforeLastChange(site, pxe) : atRevision(site, pxe, revision);
  if (!target)
    throw new Error(`PXE ${name} has no such revision to go back to: see "pxelet history ${name}"`);
  const { pins, notes } = await pinFiles(site, target);
  await checkEdit(site, { name, spec: target.spec, pins });
  if (store.pxes.revisionOf(name) !== pxe.revision) return rollback(site, name, revision);

  const spec = keepCounters(target.spec, current, (entry) => spentCounter(store, entry) ?? 0);
  const edit = { name, spec, pins, notes: [...notesOn(current, { spec }), ...notes] };
  const repins = !same(pins, store.images.pins(name));
  const results = await commitEdits(site, [edit]);
  return results.map((result) =>
    repins && result.change === 'unchanged' ? { ...result, change: 'configured' } : result,
  );
}

function beforeLastChange(site: Site, pxe: StoredPxe): Target | undefined {
  const now = digestWithoutCounters(pxe.spec);
  const earlier = site.store.pxes
    .history(pxe.name)
    .findLast(({ spec, deleted }) => !deleted && (pxe.deleted || digestWithoutCounters(spec) !== now));
  const image = site.store.images.past(pxe.name).at(-1);
  const wasOverwritten = image && image.lastRevision > (earlier?.revision ?? 0);
  if (wasOverwritten) return { spec: pxe.spec, files: image.files };
  return earlier && atRevision(site, pxe, earlier.revision);
}

function atRevision({ store }: Site, { name }: StoredPxe, revision: number): Target | undefined {
  const found = store.pxes.history(name).find((old) => old.revision === revision && !old.deleted);
  const past = store.images.past(name).find(({ nextRevision }) => nextRevision > revision);
  const plan = store.plans.current().get(name)?.plan;
  return found && { spec: found.spec, files: past?.files ?? (plan && filesByPath(plan)) };
}

const digestWithoutCounters = (spec: RawSpec): string =>
  specDigest({
    ...spec,
    upgrade: undefined,
    machines: rawMachines(spec).map((entry) => ({ ...entry, reinstall: undefined, restart: undefined })),
  });

/**
 * An old counter would ask again for a reinstall that was cancelled, or cancel one that is asked for. So each machine
 * keeps its present one. `spent` gives the counter that a machine was last installed at.
 */
function keepCounters(target: RawSpec, current: RawSpec, spent: (entry: MachineEntry) => number): RawSpec {
  const present = machineEntries(current);
  const counters = machineEntries(target).map((entry) => {
    const now =
      present.find(({ macs }) => sharesMac(macs, entry.macs)) ??
      // A reinstall that is asked of other hardware does not pass to the box that comes back.
      present.find((other) => other.name === entry.name && other.reinstall <= spent(other));
    return now?.reinstall ?? Math.min(entry.reinstall, spent(entry));
  });
  const restarts = new Map(rawMachines(current).map(({ name, restart }) => [name, restart]));
  const machines = rawMachines(target).map((entry, index) => ({
    ...entry,
    reinstall: counters[index] || undefined,
    restart: restarts.get(entry.name),
  }));
  return canonicalSpec({ ...target, upgrade: current.upgrade, machines });
}

/** Pins each path that no longer holds the file that it held then. */
async function pinFiles(
  { assets, store }: Site,
  { spec, files }: Target,
): Promise<{ pins: Pin[]; notes: string[] }> {
  const parsed = parseSpec(spec);
  const paths = assetFields(parsed).flatMap(({ source }) => ('path' in source ? source.path : []));
  const [pins, notes]: [Pin[], string[]] = [[], []];
  for (const path of new Set(paths)) {
    const asset = files?.get(path);
    if (!asset) continue;
    const found = await assets.resolve(same(parsed.image?.source, { path }) ? { image: { path } } : { path });
    const insteadOf = found.state === 'ready' ? found.asset.sha256 : undefined;
    if (insteadOf === asset.sha256) continue;
    if (store.assets.get(asset.sha256) && assets.has(asset)) {
      pins.push({ path, asset, ...(insteadOf && { insteadOf }) });
      notes.push(`serves the earlier content of ${path}, until that path holds a new file`);
    } else notes.push(`serves ${path} as it is now: its earlier content is no longer on site`);
  }
  return { pins, notes };
}
