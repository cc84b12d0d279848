/** The rules of a rollout, as a pure function: from the resource and the sites' reports to its next status and writes. */
import { isOlder, tooOldFor } from '../../api/compatibility.ts';
import {
  ROLLOUT_LIMITS,
  type RolloutSpec,
  selects,
  SITE_STATES,
  type SiteCounts,
} from '../../api/rollout.ts';
import type { RawSpec } from '../../api/spec.ts';
import { counted } from '../../lib/words.ts';
import { systemsOf } from '../systems.ts';
import { advanceStalls } from './deadline.ts';
import { type Begun, highestOwnCounter, type Progress, progressOf } from './history.ts';
import { fieldsOf, imagePrint, type MarkReport } from './mark.ts';
import { specsOf } from './revisions.ts';
import {
  blindSpot,
  DONE,
  failing,
  hasStrays,
  leftOut,
  SILENT,
  type SiteReport,
  type Standing,
  standingOf,
  tooOld,
  WAITING,
} from './standing.ts';
import type { Write } from './writes.ts';

export interface Step {
  /** It must be stored before any of the writes is made. */
  status: Progress;
  /** Writes that cancel or restore. They go to every site at once. */
  recalls: Map<SiteReport, Write>;
  /** Writes for the sites whose turn it is. One takes the place of that site's recall. */
  grants: Map<SiteReport, Write>;
}

type Placed = Standing & { site: SiteReport; wave?: number };

const MAX_COUNTER = 2 ** 31 - 1;

/** An undo that has no earlier revision to go back to leaves the undone one in the spec. */
const isUndone = ({ revision = '', undone }: Partial<Begun>): boolean => undone?.includes(revision) === true;

const wasRestored = ({ pxe }: SiteReport, { undone }: Partial<Begun>): boolean =>
  undone?.includes(pxe?.rollout?.undone?.revision ?? '') === true;

/** It has no PXE, or one that the rollout has created and suspended again. */
const isNew = ({ pxe }: SiteReport): boolean =>
  !pxe || (pxe.rollout?.created === true && !pxe.rollout.revision);

/** Whether the site's PXE holds what the rollout wants for it. */
function isServed(site: SiteReport, kept: Partial<Begun>): boolean {
  if (wasRestored(site, kept)) return !isNew(site) || isUndone(kept);
  return site.pxe?.rollout?.revision === kept.revision && !isUndone(kept);
}

/**
 * Whether an undo can restore the site's earlier spec. If that is unknown or was empty, the site gets the earlier
 * revision in its wave instead.
 */
export function isRestorable(mark: MarkReport | undefined, { undone, previous }: Partial<Begun>): boolean {
  const { revision = '', before, created } = mark ?? {};
  return (
    undone?.includes(revision) === true &&
    before !== undefined &&
    (!previous || (before === 'whole' && !created))
  );
}

function recallOf(site: SiteReport, kept: Partial<Begun>, wantsItsImage: boolean): Write | undefined {
  const mark = site.pxe?.rollout;
  const { revision, created, isUnread, isBehind, isOpen, raise } = mark ?? {};
  if (revision && isRestorable(mark, kept)) return { kind: 'undo', revision };
  // A silent site may have another image when it returns, and an unread raise for settings would then wipe machines.
  if (!kept.halted && isServed(site, kept))
    return raise?.inPlace && isBehind && !site.connected ? { kind: 'withdraw', revision } : undefined;
  // A site counts as silent only after minutes, so it may have been away when the revision was written.
  const isBaseline = created && revision === kept.previous?.revision;
  if (revision && isUnread && !isBaseline) return { kind: 'takeBack', revision };
  return isOpen && (kept.halted || !wantsItsImage) ? { kind: 'withdraw', revision } : undefined;
}

/**
 * An earlier revision's requests for its image stand if this one asks for the same. Without a `spec`, which may be
 * faulty, its requests stand in any case, and only a halt or an undo cancels them.
 */
export function recallsOf(
  kept: Partial<Begun>,
  sites: SiteReport[],
  spec?: RolloutSpec,
): Map<SiteReport, Write> {
  const specOf = spec && specsOf(spec);
  function wantsItsImage({ labels, pxe }: SiteReport): boolean {
    const { revision = '', isOpen, raise, imagePrint: print } = pxe?.rollout ?? {};
    if (!isOpen || revision === kept.revision || kept.undone?.includes(revision)) return false;
    return !specOf || (spec.upgrade && !raise?.inPlace && imagePrint(fieldsOf(specOf(labels))) === print);
  }
  return new Map(
    sites.flatMap((site) => {
      const recall = kept.revision && recallOf(site, kept, wantsItsImage(site));
      return recall ? [[site, recall] as const] : [];
    }),
  );
}

/** Each site's wave, from 1. Percentages take the sites in the order of their names. */
function assignWaves({ waves }: RolloutSpec, sites: SiteReport[]): Map<SiteReport, number> {
  const assigned = new Map<SiteReport, number>();
  const byName = sites.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  waves.forEach(({ sites: selector, percent = 0 }, index) => {
    const rest = byName.filter((site) => !assigned.has(site));
    const room = Math.max(0, Math.ceil((sites.length * percent) / 100) - assigned.size);
    for (const site of selector
      ? rest.filter(({ labels }) => selects(selector, labels))
      : rest.slice(0, room))
      assigned.set(site, index + 1);
  });
  return assigned;
}

/** The least value of `upgrade` that asks something of each of the site's boxes. */
const counterFor = ({ pxe, machines }: SiteReport, { upgrade }: Begun): number =>
  machines.reduce(
    (least, machine) => Math.max(least, machine.upgrade + 1),
    Math.max(upgrade, (pxe?.upgrade ?? 0) + 1),
  );

function obstacleTo(site: SiteReport, given: RawSpec, kept: Begun, nowMs: number): string | undefined {
  const { agent, pxe } = site;
  // An older agent does not report which machines are up to date.
  const needs = agent && (tooOldFor(agent, given) ?? (kept.upgrades && isOlder(agent) && 'spec.upgrade'));
  if (needs) return tooOld(needs);
  if (pxe?.deleting) return 'its PXE is being deleted';
  const blind = kept.upgrades && blindSpot(site, given.image !== undefined);
  if (blind) return blind;
  if (kept.upgrades && counterFor(site, kept) > MAX_COUNTER)
    return `its spec.upgrade has reached the maximum of ${MAX_COUNTER}: set the image in its PXE, and run "pxelet reinstall" there`;
  const { upgrade = 0, rollout } = pxe ?? {};
  if (
    upgrade > kept.upgrade &&
    upgrade <= highestOwnCounter(kept.upgrade, nowMs) &&
    upgrade !== rollout?.raise?.to
  )
    return "its spec.upgrade is higher than the rollout's, so it may have a later revision that the hub has lost";
  return undefined;
}

function placeSites(spec: RolloutSpec, kept: Begun, sites: SiteReport[], nowMs: number): Placed[] {
  const [waveOf, specOf] = [assignWaves(spec, sites), specsOf(spec)];
  function place(site: SiteReport): Standing {
    const { pxe } = site;
    if (isRestorable(pxe?.rollout, kept)) return WAITING;
    if (pxe?.rollout && isServed(site, kept)) {
      const standing = standingOf(site, pxe, pxe.rollout, wasRestored(site, kept));
      const hasOther = pxe.rollout.revision !== kept.revision && !isUndone(kept);
      return hasOther && standing.state === 'done'
        ? leftOut('the undo has restored its earlier spec, which it keeps until the next revision')
        : standing;
    }
    if (isUndone(kept))
      return kept.undone?.includes(pxe?.rollout?.revision ?? '')
        ? leftOut('its earlier spec is not known, so the undo cannot restore it')
        : DONE;
    const obstacle = obstacleTo(site, specOf(site.labels), kept, nowMs);
    if (obstacle) return leftOut(obstacle);
    return site.connected || !waveOf.has(site) ? WAITING : SILENT;
  }
  return sites.map((site) => {
    const [wave, standing] = [waveOf.get(site), place(site)];
    if (standing.state !== 'waiting') return { site, wave, ...standing };
    return {
      site,
      wave,
      ...(!wave ? leftOut('no wave selects it') : site.refusal ? failing(site.refusal) : standing),
    };
  });
}

function applyDeadline(
  spec: RolloutSpec,
  kept: Begun,
  placed: Placed[],
  nowMs: number,
): [Placed[], Begun['stalls']] {
  const byName = new Map(placed.map((each) => [each.site.name, each]));
  // A halt cancels the requests that a site was stuck on. The site must still count as failing.
  const stalls = kept.halted
    ? (kept.stalls ?? []).filter(({ site, cause }) => cause && byName.get(site)?.state !== 'done')
    : advanceStalls(kept.stalls ?? [], byName, spec.progressDeadline, nowMs);
  const causes = new Map(stalls.map(({ site, cause }) => [site, cause]));
  const judged = placed.map((each) => {
    const cause = causes.get(each.site.name);
    return cause ? { ...each, ...failing(cause) } : each;
  });
  return [judged, stalls.length ? stalls : undefined];
}

/** A halt cancels the failed upgrade, and the machine stops reporting it. So the cause is kept in `stalls`. */
function withFailedUpgrades(stalls: Begun['stalls'], placed: Placed[]): Begun['stalls'] {
  const failed = placed.flatMap(({ site, hasFailedUpgrade, message }) =>
    hasFailedUpgrade && !stalls?.some((stall) => stall.site === site.name)
      ? { site: site.name, reached: 0, spentMs: 0, cause: message }
      : [],
  );
  return failed.length ? [...failed, ...(stalls ?? [])].slice(0, ROLLOUT_LIMITS.stalls) : stalls;
}

const isOnItsWay = ({ state }: Standing): boolean => state === 'updating' || state === 'waiting';
const isReached = ({ state }: Standing): boolean => state === 'done' || state === 'outOfDate';

const hasInstalls = ({ machines }: SiteReport): boolean =>
  machines.some(({ upToDate }) => upToDate?.reason !== 'Diskless');

/** Why the wave does not pass, apart from its soak. */
function whyNotPassed(spec: RolloutSpec, kept: Begun, placed: Placed[], wave: number): string | undefined {
  const members = placed.filter((each) => each.wave === wave);
  if (members.some(isOnItsWay)) return 'is under way';
  // An undo returns to a revision that has already been tried, so it needs no proof.
  if (kept.undone) return undefined;
  if (!members.some(isReached)) return 'has no site that can take the revision';
  const isLast = wave === spec.waves.length;
  const needsProof =
    spec.upgrade && (!isLast || placed.some((each) => isReached(each) && hasInstalls(each.site)));
  const isProven = (isLast ? placed : members).some((each) => isReached(each) && each.isProof);
  return needsProof && !isProven ? 'waits for a machine that runs the new system and is healthy' : undefined;
}

function grantsOf(
  spec: RolloutSpec,
  kept: Begun,
  placed: Placed[],
  recalls: Step['recalls'],
): Step['grants'] {
  const { revision, previous, abandoned } = kept;
  const [specOf, baselineOf] = [specsOf(spec), previous && specsOf(previous)];
  function grantOf({ site, state, isInPlace, wave = Infinity }: Placed): Write | undefined {
    const recall = recalls.get(site);
    // A stick is made from the PXE, before the site can connect.
    const awaitsStick =
      state === 'silent' && !site.agent && !isServed(site, kept) && 'agent' in specOf(site.labels);
    if ((state !== 'waiting' && !awaitsStick) || (recall && recall.kind !== 'withdraw')) return undefined;
    if (!kept.halted && !spec.paused && wave <= kept.wave) {
      const counter = counterFor(site, kept);
      const raise = { revision: site.pxe?.rollout?.revision, counter };
      if (isInPlace) return { kind: 'raiseInPlace', ...raise, image: site.pxe?.cached };
      if (isServed(site, kept)) return { kind: 'raise', ...raise };
      const given = { revision, upgrades: spec.upgrade, spec: specOf(site.labels) };
      return { kind: 'give', ...given, counter, abandoned, hasStrays: hasStrays(site) };
    }
    // Until its wave begins, a new site gets the previous revision.
    const baseline = isNew(site) && baselineOf?.(site.labels);
    if (!previous || !baseline || (site.agent && tooOldFor(site.agent, baseline))) return undefined;
    return { kind: 'give', revision: previous.revision, upgrades: previous.upgrade, spec: baseline };
  }
  return new Map(
    placed.flatMap((each) => {
      const grant = grantOf(each);
      return grant ? [[each.site, grant] as const] : [];
    }),
  );
}

/** `all` holds the sites that the rollout does not select too. */
export function nextStep(
  spec: RolloutSpec,
  stored: Partial<Progress>,
  all: SiteReport[],
  nowMs: number,
): Step {
  const sites = all.filter(({ labels }) => selects(spec.sites, labels));
  const counters = sites.map(({ pxe }) => pxe?.upgrade ?? 0);
  const kept = progressOf(spec, stored, counters, nowMs);
  const [placed, stalls] = applyDeadline(spec, kept, placeSites(spec, kept, sites, nowMs), nowMs);
  const last = spec.waves.length;
  let { halted, completed, passed } = kept;
  let wave = completed ? last : Math.min(kept.wave, last);

  // A halt stays, even if the failing site falls silent.
  const failures = placed.filter(({ state }) => state === 'failing');
  if (!completed && failures.length > spec.maxFailures)
    halted ??= `${failures.length} ${failures.length === 1 ? 'site is failing' : 'sites are failing'}, and maxFailures is ${spec.maxFailures}. ${failures[0]?.site.name}: ${failures[0]?.message}`;
  const runs = !halted && !spec.paused && !completed;

  const members = placed.filter((each) => each.wave === wave);
  // Earlier waves may have taken all of a percentage. A selector that finds no site is more likely a mistake.
  const isCovered = members.length === 0 && sites.length > 0 && spec.waves[wave - 1]?.percent !== undefined;
  const isHealthy = runs && !whyNotPassed(spec, kept, placed, wave);
  let healthySince = isHealthy ? (kept.healthySince ?? new Date(nowMs).toISOString()) : undefined;
  const soakMs = wave < last && !kept.undone ? (spec.soak ?? 0) : 0;
  const passes = (runs && isCovered) || nowMs - Date.parse(healthySince ?? '') >= soakMs;
  const isOver = passes && wave === last;
  const remembered = {
    revision: kept.revision,
    template: spec.template,
    overrides: spec.overrides,
    upgrade: spec.upgrade,
  };
  if (isOver && !isUndone(kept)) completed = remembered;
  if (passes) [wave, healthySince] = [Math.min(last, wave + 1), undefined];
  // Silent sites may keep a revision incomplete for months. Meanwhile it is the target of a later undo.
  const isAway = (each: Placed): boolean =>
    each.wave !== last || each.state === 'silent' || each.state === 'leftOut';
  if (runs && wave === last && last > 1 && placed.every(isAway)) passed = remembered;
  if (halted || completed || isUndone(kept)) passed = undefined;

  const next: Begun = {
    ...{ revision: kept.revision, upgrades: kept.upgrades, upgrade: kept.upgrade },
    ...{ previous: kept.previous, abandoned: kept.abandoned, undone: kept.undone },
    ...{ wave, healthySince, halted, completed, passed },
    stalls: halted ? withFailedUpgrades(stalls, placed) : stalls,
  };
  const recalls = recallsOf(next, all, spec);
  return {
    status: { ...next, ...phaseOf(spec, next, placed, isOver), ...summaryOf(spec, next, placed) },
    recalls,
    grants: grantsOf(spec, next, placed, recalls),
  };
}

function phaseOf(
  spec: RolloutSpec,
  kept: Begun,
  placed: Placed[],
  isOver: boolean,
): Pick<Progress, 'phase' | 'message'> {
  const where = `wave ${kept.wave} of ${spec.waves.length}`;
  if (kept.halted) return { phase: 'Halted', message: `halted in ${where}: ${kept.halted}` };
  if (spec.paused) return { phase: 'Paused', message: `paused in ${where}` };
  const open = placed.filter(
    ({ state }) => state === 'failing' || state === 'outOfDate' || state === 'leftOut',
  ).length;
  const rest = open > 0 ? `, with ${counted(open, 'site')} failing, out of date or left out` : '';
  if (kept.completed) return { phase: 'Complete', message: `every wave has passed${rest}` };
  if (isOver) return { phase: 'Undone', message: `the sites have what they had before${rest}` };
  if (placed.length === 0) return { phase: 'Progressing', message: 'spec.sites selects no site' };
  const how = kept.healthySince
    ? 'is healthy, and waits for spec.soak to pass'
    : (whyNotPassed(spec, kept, placed, kept.wave) ?? 'is under way');
  return { phase: 'Progressing', message: `${where} ${how}` };
}

function summaryOf(
  spec: RolloutSpec,
  kept: Begun,
  placed: Placed[],
): Omit<Progress, keyof Begun | 'phase' | 'message'> {
  const machines = placed.flatMap(({ site }) => site.machines);
  // At the other sites, UpToDate refers to an earlier revision.
  const reached = placed.flatMap(({ site }) =>
    isServed(site, kept) && !site.pxe?.rollout?.isBehind && !site.pxe?.rollout?.altered?.isImage
      ? site.machines
      : [],
  );
  function count(some: Placed[]): SiteCounts {
    const counts = SITE_STATES.map((wanted) => [wanted, some.filter(({ state }) => state === wanted).length]);
    return { total: some.length, ...Object.fromEntries(counts) } as SiteCounts;
  }
  return {
    sites: count(placed),
    waves: spec.waves.map((_, index) => count(placed.filter(({ wave }) => wave === index + 1))),
    machines: {
      total: machines.length,
      upToDate: reached.filter(({ upToDate }) => upToDate?.status === 'True').length,
      upgrading: machines.filter(({ isUpgrading }) => isUpgrading).length,
      inPlace: machines.filter(({ keepsData }) => keepsData).length,
    },
    systems: systemsOf(machines).systems,
    notices: placed
      .filter(({ state }) => state !== 'done' && state !== 'waiting')
      .sort((a, b) => SITE_STATES.indexOf(a.state) - SITE_STATES.indexOf(b.state))
      .slice(0, ROLLOUT_LIMITS.notices)
      .map(({ site, state, message }) => ({ site: site.name, state, message })),
  };
}
