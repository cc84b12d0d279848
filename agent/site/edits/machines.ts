/** The commands that change which box a machine's entry names, or drop its record. */
import {
  canonicalSpec,
  childShape,
  machineEntries,
  type MachineEntry,
  rawMachines,
  SPEC,
} from '../../api/spec.ts';
import type { Machine } from '../../api/pxe.ts';
import { union } from '../../lib/collections.ts';
import { type Mac, sharesMac } from '../../lib/mac.ts';
import { boxesWithUuid } from '../boxes/identity.ts';
import type { ActiveMachine } from '../boxes/machine-index.ts';
import { nextCounters, spentCounter } from '../requests/counters.ts';
import { setField } from '../merge/fields.ts';
import type { Secrets } from '../../api/plan.ts';
import type { Site } from '../site.ts';
import { type Facts, factsOf, type LivingPxe, pxeIn } from './facts.ts';
import type { Proposal } from './proposal.ts';

interface Found {
  pxe: LivingPxe;
  entry: MachineEntry;
}

const listings = (facts: Facts): Found[] =>
  facts.pxes().flatMap((pxe) => machineEntries(pxe.spec).map((entry) => ({ pxe, entry })));

export function requireMachine(facts: Facts, name: string): Found {
  const matches = listings(facts).filter(({ entry }) => entry.name === name);
  const holder = facts.view.index.byName.get(name)?.plan.name;
  const found = matches.find(({ pxe }) => pxe.name === holder) ?? matches[0];
  if (!found) throw new Error(`there is no machine ${name}: "pxelet get machines" lists them`);
  return found;
}

export function requireServed({ view }: Pick<Facts, 'view'>, name: string): ActiveMachine {
  const active = view.index.byName.get(name);
  if (!active) throw new Error(`no machine ${name} is served: "pxelet get machines" lists them`);
  return active;
}

function refuseTaken(facts: Facts, machines: { name: string; macs: Mac[] }[], pxe: string): void {
  const wanted = new Map(machines.flatMap(({ name, macs }) => [name, ...macs].map((key) => [key, name])));
  for (const { pxe: other, entry } of listings(facts)) {
    const isOther = (key: string): boolean =>
      wanted.has(key) && (other.name !== pxe || wanted.get(key) !== entry.name);
    const key = [entry.name, ...entry.macs].find(isOther);
    if (key) throw new Error(`${key} already belongs to machine ${entry.name} of PXE ${other.name}`);
  }
}

/** An installed box that asks from a NIC which its entry does not list looks like an unknown one, but for its UUID. */
function refuseOtherNic(facts: Facts, mac: Mac, except?: string): void {
  const twins = boxesWithUuid(facts.view.ledger, facts.uuidOf(mac));
  const twin = twins.find(({ machine, entry }) => machine !== except && entry)?.machine;
  if (!twin) return;
  throw new Error(
    `${mac} has the UUID of ${twin}, so it is probably another NIC of that installed box: add it to the macs of ${twin}. If it is another box, use --other-box`,
  );
}

export function replace(facts: Facts, name: string, macs: Mac[], otherBox = false): Proposal {
  const { pxe, entry } = requireMachine(facts, name);
  refuseTaken(facts, [{ name, macs }], pxe.name);
  if (!otherBox) for (const mac of macs) refuseOtherNic(facts, mac, name);
  if (sharesMac(macs, entry.macs)) {
    throw new Error(`${name} has that MAC already: to install the same box again, use "pxelet reinstall"`);
  }
  const { ledger } = facts.view;
  const isDiskless = pxe.spec.policy === 'Always' && spentCounter(ledger, entry) === undefined;
  const counter = isDiskless ? entry.reinstall : nextCounters(ledger, { ...entry, macs }).reinstall;
  const spec = setField(
    setField(pxe.spec, ['machines', name, 'macs'], macs),
    ['machines', name, 'reinstall'],
    counter || undefined,
  );
  return { edits: [{ name: pxe.name, spec }], authority: 'command' };
}

export interface NewMachine {
  name: string;
  macs: Mac[];
  address?: string;
  role?: Machine['role'];
  vars?: Record<string, unknown>;
  installed?: boolean;
  /** For a machine that has none yet. */
  power?: object;
  /** Laid over the Secrets of these names, key by key. */
  secrets?: Secrets;
}

/** Adds machines, and updates those whose names the PXE has already. */
export function addMachines(facts: Facts, pxe: string, machines: NewMachine[]): Proposal {
  refuseTaken(facts, machines, pxe);
  const { spec } = pxeIn(facts, pxe);
  const byName = new Map(rawMachines(spec).map((entry) => [entry.name, entry]));
  for (const { installed, power, secrets, role, ...machine } of machines) {
    const old = byName.get(machine.name);
    const vars = { ...(old?.vars as object | undefined), ...machine.vars };
    // A list that names one NIC of a box does not take its others away.
    const known = machineEntries({ machines: [old] })[0]?.macs ?? [];
    const macs = sharesMac(known, machine.macs) ? union(known, machine.macs) : machine.macs;
    byName.set(machine.name, {
      ...old,
      ...canonicalSpec(
        { ...machine, macs, vars, power: old?.power ?? power },
        childShape(SPEC, 'machines')?.entry,
      ),
      ...(installed && { installed }),
      // To spell out the default would change the machine's settings.
      ...(role && role !== (old?.role ?? 'agent') && { role }),
    });
  }
  const values: Secrets = {};
  for (const [name, data] of machines.flatMap(({ secrets = {} }) => Object.entries(secrets)))
    values[name] = { ...values[name], ...data };
  return {
    edits: [{ name: pxe, spec: canonicalSpec({ ...spec, machines: [...byName.values()] }) }],
    secrets: { values, keepsKeys: true },
  };
}

export interface AdoptOptions extends Partial<NewMachine> {
  pxe?: string;
  /** It only shares its UUID with an installed machine. */
  otherBox?: boolean;
}

export function adopt(facts: Facts, mac: Mac, given: AdoptOptions): Proposal {
  const { pxe: named, otherBox, name = `node-${mac.replaceAll(':', '').slice(6)}`, ...rest } = given;
  const pxes = facts.pxes().map((pxe) => pxe.name);
  const pxe = named ?? (pxes.length === 1 ? pxes[0] : undefined);
  if (!pxe)
    throw new Error(
      pxes.length ? `choose a PXE with --pxe: ${pxes.join(', ')}` : 'there is no PXE yet: apply one first',
    );
  const namesake = listings(facts).find(({ entry }) => entry.name === name && !entry.macs.includes(mac));
  if (namesake)
    throw new Error(`there is a machine ${name} already: choose another --name, or use "pxelet replace"`);
  if (!otherBox) refuseOtherNic(facts, mac);
  return addMachines(facts, pxe, [{ ...rest, name, macs: [mac] }]);
}

export function forget(site: Site, name: string): void {
  const { store } = site;
  const boxes = store.boxes.with(name).filter(({ system, declined }) => (system ?? declined) !== undefined);
  if (boxes.length === 0) throw new Error(`there is no install record of ${name}`);
  const listed =
    listings(factsOf(site)).find(({ entry }) => entry.name === name)?.pxe.name ??
    site.machines.index().byName.get(name)?.plan.name;
  if (listed)
    throw new Error(
      `${name} is still in PXE ${listed}, and would be wiped: remove it first, or use "pxelet reinstall"`,
    );
  const node = [name, ...boxes.flatMap(({ system }) => system?.hostname ?? [])].find((each) =>
    store.nodes.get(each),
  );
  if (node)
    throw new Error(`the cluster still has a Node ${node}, which counts as an install: delete it first`);
  store.transaction(() => {
    for (const { id, system } of boxes) {
      store.boxes.delete(id);
      store.operations.delete(id);
      if (system) store.forgotten.put({ machine: name, uid: system.uid });
    }
  });
}
