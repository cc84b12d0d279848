/** The commands that raise or lower a counter: reinstall, restart and upgrade. */
import { machineEntries, type RawSpec, upgradeCounter } from '../../api/spec.ts';
import { groupBy } from '../../lib/collections.ts';
import { boxOf, seatOf } from '../boxes/identity.ts';
import { setField } from '../merge/fields.ts';
import { pendingWipe } from '../operations/decision.ts';
import { holdsOf } from '../operations/gate.ts';
import { askAgain, pendingInstall } from '../requests/commands.ts';
import { asksForInstall, nextCounters, spentCounter } from '../requests/counters.ts';
import { declineUpgrade } from '../requests/review.ts';
import { isRetirement, isUpgrade, isWipe, upgradeOf, wipeOf } from '../requests/requests.ts';
import { type Facts, pxeIn } from './facts.ts';
import { requireMachine, requireServed } from './machines.ts';
import type { Proposal } from './proposal.ts';
import { pendingWipes, wipesOfMachines } from './wipes.ts';

const withCounter = (spec: RawSpec, name: string, counter: number): RawSpec =>
  setField(spec, ['machines', name, 'reinstall'], counter || undefined);

export function reinstall(facts: Facts, name: string): Proposal {
  const { pxe, entry } = requireMachine(facts, name);
  if (pxe.spec.policy === 'Always')
    throw new Error(
      `PXE ${pxe.name} has the policy Always, so ${name} is never installed: restart it instead`,
    );
  const { ledger } = facts.view;
  const pending = pendingInstall(ledger, entry);
  if (!pending) {
    const spec = withCounter(pxe.spec, name, nextCounters(ledger, entry).reinstall);
    return { edits: [{ name: pxe.name, spec }], authority: 'command' };
  }
  return {
    edits: [{ name: pxe.name, spec: pxe.spec, notes: [`an install of ${name} is pending already`] }],
    authority: 'command',
    record: (into, asker) => askAgain(into, pending, asker),
    wipes: (after, spec) => wipesOfMachines(after, spec, new Set([name])),
  };
}

export function cancelReinstall(facts: Facts, name: string): Proposal {
  const { pxe, entry } = requireMachine(facts, name);
  const { ledger } = facts.view;
  const box = boxOf(ledger, entry);
  const request = (box && wipeOf(ledger, box)) ?? ledger.requests.with(name).find(isWipe);
  const upgrade = request ?? (box && upgradeOf(ledger, box));
  if (upgrade && isUpgrade(upgrade))
    return { edits: [{ name: pxe.name, spec: pxe.spec }], record: (into) => declineUpgrade(into, upgrade) };
  if (request && isRetirement(request))
    throw new Error(`${name} is being retired: use "pxelet retire ${name} --cancel"`);
  const spent = spentCounter(ledger, entry);
  if (spent === undefined || request?.cause === 'NewEntry')
    throw new Error(
      `${name} has never been installed: to spare its disk, set "installed: true" or remove it`,
    );
  if (!request && !asksForInstall(ledger, entry)) {
    const hasBegun = box?.system?.phase === 'Installing';
    throw new Error(
      hasBegun ? `the install of ${name} has already begun` : `no reinstall of ${name} is pending`,
    );
  }
  const counter = Math.min(spent, (request ?? entry).reinstall - 1);
  return { edits: [{ name: pxe.name, spec: withCounter(pxe.spec, name, counter) }] };
}

export function restart(facts: Facts, names: string[]): Proposal {
  const { view } = facts;
  const asked = [...new Set(names)].map((name) => {
    const active = requireServed(facts, name);
    if (!active.machine.power && !active.plan.spec.image)
      throw new Error(
        `${name} has no power control: give its entry a "power", or install it from spec.image`,
      );
    const pxe = active.plan.name;
    const entry = machineEntries(pxeIn(facts, pxe).spec).find((other) => other.name === name);
    const seat = seatOf(view, active);
    const request = pendingWipe(view, seat);
    // The restart of a machine whose install may start leads into that install.
    const installs = request && holdsOf(view, { ...seat, request }).length === 0;
    return { name, pxe, installs, counter: nextCounters(view.ledger, entry ?? active.machine).restart };
  });
  const installed = new Set(asked.flatMap(({ name, installs }) => (installs ? name : [])));
  return {
    edits: [...groupBy(asked, ({ pxe }) => pxe)].map(([pxe, ofPxe]) => ({
      name: pxe,
      spec: ofPxe.reduce(
        (spec, { name, counter }) => setField(spec, ['machines', name, 'restart'], counter),
        pxeIn(facts, pxe).spec,
      ),
    })),
    wipes: (after, spec) => wipesOfMachines(after, spec, installed),
  };
}

export function upgrade(facts: Facts, name: string): Proposal {
  const { spec } = pxeIn(facts, name);
  if (spec.policy === 'Always')
    throw new Error(`PXE ${name} has the policy Always, so its machines get a new image when they restart`);
  const next = machineEntries(spec).map((entry) => nextCounters(facts.view.ledger, entry).upgrade);
  return {
    edits: [{ name, spec: { ...spec, upgrade: Math.max(upgradeCounter(spec) + 1, ...next) } }],
    authority: 'command',
    wipes: pendingWipes,
  };
}
