/** Answers pxelet's installer. It reports its hardware until it is told to restart. */
import { basename } from 'node:path/posix';
import { isBlank } from '../../api/hardware.ts';
import type { ImageFacts } from '../../api/image-facts.ts';
import type { Link } from '../../api/link.ts';
import { archOf, IMAGE_FIELD, PlanError } from '../../api/plan.ts';
import type { Assets } from '../../assets/assets.ts';
import type { Mac } from '../../lib/mac.ts';
import { boxesWith, seatOf } from '../boxes/identity.ts';
import type { ActiveMachine } from '../boxes/machine-index.ts';
import { formatStamp } from '../boxes/stamp.ts';
import { type AgentKey, jobProof, nodeToken } from '../installer/agent-keys.ts';
import type { AgentClock } from '../installer/clock.ts';
import { type Finish, finishSteps, type Job } from '../installer/finish.ts';
import { hintsOf, unfitness } from '../installer/disks.ts';
import { copiesOf, type Misfit, misfitsOf, type Target } from '../installer/fitness.ts';
import { BadReport, type HardwareReport, readHardware, readPartitions } from '../installer/report.ts';
import { lackOfRoom } from '../installer/room.ts';
import { saying, type Step } from '../installer/steps.ts';
import { installSteps } from '../installer/write.ts';
import { chooseLayout, demandsSlots, furtherKept, type Layout } from '../plan/layout.ts';
import type { Networks } from '../plan/networks.ts';
import type { Subject } from '../plan/render/machine.ts';
import { machinePath } from '../plan/render/paths.ts';
import { formatLabel, wantedSystem } from '../plan/settings.ts';
import type { System } from '../store/ledger.ts';
import type { Store } from '../store/store.ts';
import { admit } from './admission.ts';
import { phaseOf } from './decision.ts';
import { recordAheadOfClock } from './turns.ts';
import type { Machines } from './machines.ts';
import type { Ticket } from './tickets.ts';

export interface InstallerSite {
  machines: Machines;
  assets: Assets;
  networks: Networks;
  store: Store;
}

/** A request over TLS: where it came from, and which of the agent's keys it trusts. */
export interface Channel {
  link: Link;
  key: AgentKey;
}

const wait = (reason: string): Step[] => saying('wait', reason);
const restart = (reason: string): Step[] => saying('restart', reason);

/** What an unknown box waits for, if a PXE's `autoAdopt` wants it. */
export type Adopt = (mac: Mac, report: HardwareReport) => string | undefined;

export function subjectOf(site: InstallerSite, { active, plan, machine, keys }: Ticket, link: Link): Subject {
  return { plan, machine, facts: site.machines.facts(active, keys, site.networks.factsOf(link)) };
}

/** Whether a box with this NIC has had an install, or may have. */
export const isKnownBox = (store: Store, macs: Mac[]): boolean =>
  boxesWith(store, macs).some(({ system, declined }) => (system ?? declined) !== undefined);

/** Whether a box that no PXE lists gets the installer, to report its hardware. */
export function isToInspect({ store }: InstallerSite, mac: Mac, { network }: Link): boolean {
  if (network.unknown !== 'inspect' || isKnownBox(store, [mac])) return false;
  const hardware = store.hardware.withNic(mac);
  return !hardware || isBlank(hardware);
}

export function answerHardware(
  site: InstallerSite,
  mac: Mac,
  channel: Channel,
  body: string,
  adopt?: Adopt,
): Step[] {
  const { machines, store } = site;
  const { link } = channel;
  const { byMac } = machines.index();
  let report: HardwareReport;
  try {
    report = readHardware(body);
  } catch (error) {
    if (!(error instanceof BadReport)) throw error;
    const [name, reason] = [byMac.get(mac)?.machine.name, `its hardware report is refused: ${error.message}`];
    if (name) machines.timeline.add(name, 'refused', reason);
    return wait(reason);
  }

  // A box may be inspected through one NIC and listed by another.
  const active = [mac, ...report.macs].map((one) => byMac.get(one)).find(Boolean);
  if (active) return answerListed(site, channel, active, report, mac);
  if (link.network.unknown !== 'inspect' || !machines.discovery.get(mac)) return restart('it is in no PXE');
  machines.sawHardware([mac], report.hardware);
  const adoption = adopt?.(mac, report);
  if (adoption) return wait(adoption);
  return isBlank(report.hardware) && !isKnownBox(store, [mac])
    ? wait(`waiting to be adopted: pxelet adopt ${mac} --name NAME`)
    : restart('it is in no PXE, and goes on to its own disk');
}

function answerListed(
  site: InstallerSite,
  { link, key }: Channel,
  active: ActiveMachine,
  report: HardwareReport,
  mac: Mac,
): Step[] {
  const { machines, store } = site;
  const { view, timeline } = machines;
  const { name, macs } = active.machine;
  const phase = phaseOf(view, seatOf(view, active));
  if (phase !== 'Installed' && phase !== 'Ready') machines.sawHardware(macs, report.hardware);
  machines.stalls.clear(name);
  machines.sawNetboot(name, 'reported from the installer');

  const ticket = (): Ticket => {
    const found = machines.ticketFor(active, machines.decide(active));
    if (!found) throw new Error('the plan that its install began with is gone');
    return found;
  };
  const admission = admit(machines, {
    active,
    report,
    sites: machines.siteIds,
    hints: hintsOf(active, store.pxes.get(active.plan.name)?.spec ?? {}),
    unfitness: (disk) => faultsOf(site, ticket(), link, { report, disk, mac }),
    keys() {
      const { seed, keys } = ticket();
      return { seed, token: keys.token };
    },
  });
  if (admission.to === 'erase') return admission.disks.map(({ path }) => ['erase', basename(path)]);
  if (admission.to === 'write') return writeSteps(site, key, ticket(), { report, disk: admission.disk, mac });
  const found = machines.foundBy(active);
  const message = `${found?.isFailure ? 'cannot be installed' : 'waits'}: ${admission.reason}`;
  if (found?.hold.message === admission.reason && timeline.last(name)?.message !== message)
    timeline.add(name, found.isFailure ? 'failed' : 'waiting', message);
  if (phase === 'Pending' && phaseOf(view, seatOf(view, active)) === 'Installed')
    timeline.add(name, 'installed', 'its disk holds its install already, so nothing was written');
  return saying(admission.to, admission.reason);
}

const layoutOf = (facts: ImageFacts, { plan, machine }: Ticket, { report, disk }: Target): Layout =>
  chooseLayout(facts, { spec: plan.spec, machine }, report.firmware, disk.sizeBytes);

/** For an attempt that is committed. */
function writeSteps(site: InstallerSite, key: AgentKey, ticket: Ticket, target: Target): Step[] {
  const { machines } = site;
  const { active, plan, machine, keys } = ticket;
  const facts = factsOf(site, ticket);
  if (!facts) return wait('its image is being examined');
  const [layout, kept] = [layoutOf(facts, ticket, target), furtherKept(plan.spec, machine)];
  machines.dispatch(seatOf(machines.view, active).box.id, { is: 'laid out', layout, kept });
  const stamp = formatStamp(seatOf(machines.view, active).box, machines.siteIds[0], false);
  const job = `${machinePath(machine.name, keys.token)}/job/${jobProof(key, keys.token)}`;
  return installSteps(site.assets, plan, { job, stamp, disk: target.disk, layout });
}

function faultsOf(site: InstallerSite, ticket: Ticket, link: Link, target: Target): Misfit[] | undefined {
  const { assets, spec } = ticket.plan;
  const finding = assets[IMAGE_FIELD] && site.assets.finding(assets[IMAGE_FIELD]);
  if (!finding) return undefined;
  if ('fault' in finding) return [{ reason: `its image ${finding.fault}` }];
  const reason = unfitness(target.disk, finding.facts.sizeBytes);
  if (reason) return [{ reason }];
  const layout = layoutOf(finding.facts, ticket, target);
  if (layout.layout === 'Plain' && demandsSlots(spec))
    return [{ reason: `it cannot have the layout AB: ${layout.reason}` }];
  try {
    const cramped = lackOfRoom(finding.facts, subjectOf(site, ticket, link), layout, target.disk.sizeBytes);
    return [...misfitsOf(finding.facts, spec, target), ...cramped, ...copiesOf(finding.facts, target)];
  } catch (error) {
    if (!(error instanceof PlanError)) throw error;
    return [{ reason: `its files do not render with its hardware: ${error.message}` }];
  }
}

export function factsOf({ assets }: InstallerSite, { plan }: Pick<Ticket, 'plan'>): ImageFacts | undefined {
  const finding = plan.assets[IMAGE_FIELD] && assets.finding(plan.assets[IMAGE_FIELD]);
  return finding && 'facts' in finding ? finding.facts : undefined;
}

export const clockOf = ({ machines: { view } }: InstallerSite): AgentClock => ({
  nowMs: view.nowMs,
  isBehind: recordAheadOfClock(view) !== undefined,
});

/** The error of a template may quote a Secret. */
interface Unfinished {
  failure: string;
  mayQuoteSecret: boolean;
}

/** The steps that finish the image which a box has written and reported, or why there are none. */
export function finish(
  site: InstallerSite,
  { link, key }: Channel,
  { ticket, mac, system, install }: { ticket: Ticket; mac: Mac; system: System } & Pick<Job, 'install'>,
  body: string,
): Finish | Unfinished {
  const { plan, machine } = ticket;
  try {
    const [subject, report] = [subjectOf(site, ticket, link), readPartitions(body)];
    // Either key would make k3s move a datastore in SQLite to etcd, so a server keeps what it was installed with.
    if (subject.facts.join && report.k3s.length > 0)
      Object.assign(subject.facts.join, {
        founds: !report.k3s.includes('server'),
        onEtcd: report.k3s.includes('cluster-init'),
      });
    const label = formatLabel(wantedSystem(plan, machine));
    const slot = system.layout === 'AB' ? { label, kept: furtherKept(plan.spec, machine) } : undefined;
    const { host } = subject.facts.network;
    const service = { host, key: key.pin, mac, token: nodeToken(key, system), slot };
    const installer = site.assets.installer(archOf(plan.spec)) ?? {};
    const serving = site.networks.servingOf(link);
    const finished = finishSteps({ ...subject, service, serving, installer, install }, report);
    return typeof finished === 'string' ? { failure: finished, mayQuoteSecret: false } : finished;
  } catch (error) {
    if (!(error instanceof BadReport || error instanceof PlanError)) throw error;
    return { failure: `its files cannot be written: ${error.message}`, mayQuoteSecret: true };
  }
}

/** The image is on the disk, and the installer has looked into its partitions. */
export function answerPartitions(
  site: InstallerSite,
  ticket: Ticket,
  channel: Channel,
  body: string,
): Step[] | undefined {
  const { machines } = site;
  const { box } = seatOf(machines.view, ticket.active);
  const [{ system }, [mac]] = [box, ticket.machine.macs];
  if (!ticket.grant?.target || !mac || system?.phase !== 'Installing') return undefined;
  const install = {
    stamp: formatStamp(box, machines.siteIds[0], true),
    startedAt: system.startedAt ?? '',
    disk: basename(ticket.grant.target.path),
    clock: clockOf(site),
  };
  const finished = finish(site, channel, { ticket, mac, system, install }, body);
  if ('failure' in finished) {
    machines.dispatch(box.id, { is: 'failed', failure: finished.failure });
    return wait(finished.failure);
  }
  const { steps, notes } = finished;
  if (steps.some(([name]) => name === 'node_service')) machines.dispatch(box.id, { is: 'service written' });
  if (notes.length > 0) machines.dispatch(box.id, { is: 'noted', notes });
  return steps;
}
