/** `pxelet retire`: a machine leaves the cluster and its PXE, and may have its disks erased. */
import { describeDisk } from '../../api/hardware.ts';
import { liveNodeOf } from '../boxes/health.ts';
import { boxOf, seatOf } from '../boxes/identity.ts';
import { isOwnHost } from '../leadership.ts';
import { setField } from '../merge/fields.ts';
import { askRetirement } from '../requests/commands.ts';
import { endRequest, isRetirement, wipeOf } from '../requests/requests.ts';
import type { Facts } from './facts.ts';
import { requireMachine } from './machines.ts';
import type { Proposal } from './proposal.ts';

/** `origin` is for a retirement that was asked at the hub. */
export function retire(
  facts: Facts,
  name: string,
  erases: boolean,
  origin?: { id: string; by: string },
): Proposal {
  const { pxe, entry } = requireMachine(facts, name);
  const active = facts.view.index.byName.get(name);
  if (!active) throw new Error(`${name} is not served: see "pxelet describe pxe ${pxe.name}"`);
  if (pxe.spec.policy === 'Always')
    throw new Error(`${name} has the policy Always, and no install: drain its Node and remove its entry`);
  if (isOwnHost(active.machine) || liveNodeOf(facts.view, seatOf(facts.view, active))?.own)
    throw new Error(`${name} is the agent's own host: move the agent to another host first`);
  if (erases && !pxe.spec.image)
    throw new Error(`only the installer of spec.image can erase disks, and PXE ${pxe.name} has spec.boot`);

  const disks = facts.hardwareOf(entry.macs)?.disks.map(describeDisk) ?? [];
  const note = erases
    ? `${name} is retired, and every disk of its box is erased${disks.length ? `: ${disks.join('; ')}` : ''}`
    : `${name} is retired, and its disks stay as they are`;
  return {
    edits: [{ name: pxe.name, spec: pxe.spec, notes: [note] }],
    authority: 'command',
    record: (ledger, asker) => askRetirement(ledger, entry, erases, { ...asker, ...origin }),
    wipes: () => [],
  };
}

export function cancelRetirement(facts: Facts, name: string): Proposal {
  const { pxe, entry } = requireMachine(facts, name);
  const { ledger } = facts.view;
  const box = boxOf(ledger, entry);
  const request = box && wipeOf(ledger, box);
  if (!request || !isRetirement(request)) throw new Error(`no retirement of ${name} is pending`);
  if (ledger.operations.get(request.box)?.step === 'erase')
    throw new Error(`the disks of ${name} are being erased already`);
  return { edits: [{ name: pxe.name, spec: pxe.spec }], record: (into) => endRequest(into, request) };
}

/** The last step of a retirement. */
export function unlist(facts: Facts, name: string): Proposal {
  const { pxe } = requireMachine(facts, name);
  return { edits: [{ name: pxe.name, spec: setField(pxe.spec, ['machines', name], undefined) }] };
}
