/**
 * `spec.autoAdopt`: lists an unknown box in a PXE, as a new machine or in the place of the one that is dead.
 * It is decided at each report of the box's installer, and so never on what its disks held some time ago.
 */
import { describeAdoption } from '../../api/adoption.ts';
import { siteName } from '../../api/config.ts';
import { describeBox, type Hardware, isBlank } from '../../api/hardware.ts';
import { LIMITS } from '../../api/limits.ts';
import { schemeOf } from '../../api/power.ts';
import type { PxeSpec } from '../../api/pxe.ts';
import { askedKey } from '../../api/requests.ts';
import { canonicalSpec, rawMachines, type RawSpec } from '../../api/spec.ts';
import { messageOf } from '../../lib/errors.ts';
import { digest } from '../../lib/json.ts';
import { type Mac, sharesMac } from '../../lib/mac.ts';
import { commitEdits } from './edits.ts';
import { diskOf } from './wipes.ts';
import { nextCounters } from '../requests/counters.ts';
import type { HardwareReport } from '../installer/report.ts';
import { boxesWithUuid, seatsOf } from '../boxes/identity.ts';
import type { Seat } from '../boxes/view.ts';
import { isKnownBox } from '../operations/answers.ts';
import { hasLostNode, whyNotReplaced } from '../operations/dead.ts';
import { isOwnHost } from '../leadership.ts';
import { getField, setField } from '../merge/fields.ts';
import { isRevoked, REVOKED } from '../peer-state.ts';
import { checkSiteLimit, parseSpec } from '../plan/pxe.ts';
import { adoptedEntry, listedSerials } from '../plan/render/adoption.ts';
import { type Plan, PlanError } from '../../api/plan.ts';
import type { Site } from '../site.ts';
import { nameUser } from '../operations/operation-log.ts';
import type { StoredPlan } from '../store/plans.ts';
import type { StoredPxe } from '../store/pxes.ts';

type Rule = NonNullable<PxeSpec['autoAdopt']>;

interface Adoption {
  spec: RawSpec;
  name: string;
  isServer: boolean;
  /** It takes the place of that machine's dead box. */
  replaces: boolean;
}

const listsSerial = (plan: Plan, { serial }: Hardware): boolean | undefined =>
  listedSerials(plan)?.includes(serial.toUpperCase());

function matches(plan: Plan, { hardware, disks }: HardwareReport): boolean {
  if (!plan.spec.autoAdopt) return false;
  const { match, overwrite } = plan.spec.autoAdopt;
  const has = (field: 'vendor' | 'product'): boolean =>
    hardware[field].toLowerCase().includes(match[field]?.toLowerCase() ?? '');
  const isFree =
    isBlank(hardware) || (overwrite && disks.length > 0 && listsSerial(plan, hardware) !== false);
  return (
    has('vendor') &&
    has('product') &&
    isFree &&
    disks.every(({ stamp, strangeStamp }) => !stamp && !strangeStamp)
  );
}

/** A PXE that lists the box's serial comes first, and one that lists only others last. */
const bestMatches = (plans: StoredPlan[], hardware: Hardware): StoredPlan[] =>
  [true, undefined, false]
    .map((verdict) => plans.filter(({ plan }) => listsSerial(plan, hardware) === verdict))
    .find((some) => some.length > 0) ?? [];

/** An installed box that asks from another NIC looks like an unknown one. */
const isKnown = ({ store }: Site, macs: Mac[], hardware: Hardware): boolean =>
  isKnownBox(store, macs) ||
  boxesWithUuid(store, hardware.uuid || undefined).length > 0 ||
  (!isBlank(hardware) && macs.some((mac) => store.facts.get(`spared.${mac}`)));

function replacement(site: Site, pxe: StoredPxe, dead: Seat, mac: Mac): Adoption | string {
  const { name, power, role } = dead.active.machine;
  const reason = isOwnHost(dead.active.machine)
    ? "it is the agent's own host"
    : whyNotReplaced(site.machines.view, dead);
  if (reason) return `it does not replace ${name} now: ${reason}`;

  // These name parts of the old box. Its BMC could switch that box on again, under the same name.
  const hasBmc = power && !['wol', 'command'].includes(schemeOf(power.address));
  const changes: [string[], unknown][] = [
    [['macs'], [mac]],
    [['reinstall'], nextCounters(site.store, { ...dead.active.machine, macs: [mac] }).reinstall],
    [['power'], hasBmc ? undefined : getField(pxe.spec, ['machines', name, 'power'])],
    [['disk', 'serial'], undefined],
    [['disk', 'wwn'], undefined],
  ];
  const spec = changes.reduce(
    (result, [path, value]) => setField(result, ['machines', name, ...path], value),
    pxe.spec,
  );
  return { spec, name, isServer: role === 'server', replaces: true };
}

function addition(site: Site, pxe: StoredPxe, plan: Plan, rule: Rule, mac: Mac): Adoption | string {
  const { store, machines, links } = site;
  const listed = rawMachines(pxe.spec);
  if (listed.length >= rule.max) return `PXE ${pxe.name} has its ${rule.max} machines`;
  const isServer = listed.filter(({ role }) => role === 'server').length < (rule.servers ?? 0);
  // A name with a record or a Node would count as installed.
  const isTaken = (name: string): unknown =>
    machines.index().listed.get(name) ?? store.boxes.with(name)[0] ?? store.nodes.get(name);
  const holders = [...machines.index().listed.values(), ...store.nodes.all(), ...links.current()];
  const addresses = new Set(holders.flatMap(({ address }) => address ?? []));
  let last = '';
  for (let n = 1; n <= LIMITS.machinesPerSite; n++) {
    const entry = adoptedEntry(plan, n, mac, siteName(site.config()));
    const { name, address = '' } = entry;
    const taken = isTaken(name) ? `name gives ${name}` : addresses.has(address) && `address gives ${address}`;
    if (!taken) {
      const machine = { ...entry, macs: [mac], role: isServer ? 'server' : undefined };
      return {
        spec: canonicalSpec({ ...pxe.spec, machines: [...listed, machine] }),
        name,
        isServer,
        replaces: false,
      };
    }
    if (taken === last) break;
    last = taken;
  }
  return `autoAdopt.${last}, which is taken`;
}

/** Any box can claim a vendor and a model, so those alone do not get it the server token. */
function whyInDoubt(
  { store, machines }: Site,
  plan: Plan,
  hardware: Hardware,
  { isServer }: Adoption,
): string | undefined {
  if (plan.spec.autoAdopt?.trustNetwork) return undefined;
  const isListed = listsSerial(plan, hardware);
  if (isListed === undefined) return isServer ? "it would get k3s's server token" : undefined;
  if (!isListed) return 'autoAdopt.match.serials does not list it';
  const holder = [...machines.index().listed.values()].find(
    ({ macs }) => store.hardware.of(macs)?.serial.toUpperCase() === hardware.serial.toUpperCase(),
  );
  return holder && `it has the serial of ${holder.name}`;
}

/** What the box waits for, unless the rule or a person vouches for it. It stays unlisted meanwhile, and so gets no token. */
function awaitConfirmation(
  site: Site,
  plan: Plan,
  mac: Mac,
  hardware: Hardware,
  adoption: Adoption,
): string | undefined {
  const reason = whyInDoubt(site, plan, hardware, adoption);
  if (!reason) return undefined;
  const { discovery } = site.machines;
  const { name, isServer, replaces } = adoption;
  const noun = isServer ? 'server' : 'machine';
  // A new machine's name is left out, since it depends on which box is confirmed first.
  const as = replaces
    ? `the ${noun} ${name}, in the place of its dead box`
    : `a new ${noun} of PXE ${plan.name}`;
  const id = digest([mac, hardware.serial, hardware.uuid, as]).slice(0, 12);
  const before = discovery.get(mac)?.adoption;
  if (before?.id === id && before.confirmed) return undefined;
  const disk = diskOf({ hardwareOf: () => hardware }, adoption.spec, { name, macs: [mac] });
  const pending = { pxe: plan.name, id, as, disk, reason };
  discovery.awaits(mac, pending);
  return describeAdoption(mac, pending);
}

/** Undefined if no PXE wants the box. Otherwise it stays in the installer, and this says what it waits for. */
export function autoAdopt(site: Site, mac: Mac, report: HardwareReport): string | undefined {
  const { store, machines, log } = site;
  const macs = [mac, ...report.macs];
  const matching = [...store.plans.current().values()].filter(({ plan }) => matches(plan, report));
  const [wanting, rival] = bestMatches(matching, report.hardware);
  const pxe = wanting && store.pxes.get(wanting.plan.name);
  const rule = wanting?.plan.spec.autoAdopt;
  if (!wanting || !rule || !pxe || pxe.deleted || isKnown(site, macs, report.hardware))
    return void machines.discovery.awaits(mac, undefined);

  const { plan, revision } = wanting;
  if (isRevoked(site)) return REVOKED;
  if (rival) return `both PXE ${plan.name} and PXE ${rival.plan.name} would adopt it`;
  const isListed = [...machines.index().listed.values()].some((entry) => sharesMac(entry.macs, macs));
  if (isListed || revision !== pxe.revision) return `the newest revision of its PXE is not in effect yet`;
  if (plan.spec.suspend || site.conflicts(pxe).length) return `PXE ${pxe.name} is suspended or in conflict`;
  const holder = site.leadership.displacedBy('hub');
  if (holder) return `the agent on ${holder} holds this site at the hub`;

  // A peer may know that this box was inspected and sent to its disk before.
  if (machines.view.fence && !isBlank(report.hardware)) return machines.view.fence;

  const seats = rule.replace ? seatsOf(machines.view, machines.index().byPxe.get(pxe.name) ?? []) : [];
  const dead = seats.find((seat) => hasLostNode(machines.view, seat));
  try {
    const adoption = dead ? replacement(site, pxe, dead, mac) : addition(site, pxe, plan, rule, mac);
    if (typeof adoption === 'string') {
      // A confirmation outlasts a passing obstacle.
      if (!machines.discovery.get(mac)?.adoption?.confirmed) machines.discovery.awaits(mac, undefined);
      return adoption;
    }
    const { spec, name, replaces } = adoption;
    checkSiteLimit(parseSpec(spec), machines.index().byName.size - plan.spec.machines.length);
    const unconfirmed = awaitConfirmation(site, plan, mac, report.hardware, adoption);
    if (unconfirmed) return unconfirmed;
    const how = replaces ? 'in the place of its dead box' : 'as a new machine';
    const user = machines.discovery.get(mac)?.adoption?.confirmedBy ?? 'autoAdopt';
    // The commit is made before this returns, so the next report finds the box listed.
    commitEdits(site, [{ name: pxe.name, spec: canonicalSpec(spec) }]).then(
      () =>
        machines.timeline.add(
          name,
          'adopted',
          `autoAdopt took ${describeBox(report.hardware)} (${mac}) ${how}`,
        ),
      (error: unknown) => log.error({ mac, error: messageOf(error) }, 'cannot adopt a box'),
    );
    const counter = machines.index().listed.get(name)?.reinstall;
    nameUser(site, pxe.name, user, [askedKey({ machine: name, request: 'Install', counter })]);
    return `it is being adopted as ${name}`;
  } catch (error) {
    if (!(error instanceof PlanError)) throw error;
    return `it cannot be adopted: ${error.message}`;
  }
}
