/** Answers the installer of the box that a stick has started. It may become the site's first server, and nothing else. */
import { isBlank, summarizeDisks } from '../../api/hardware.ts';
import type { Link } from '../../api/link.ts';
import { inSubnet, type Ipv4 } from '../../lib/ipv4.ts';
import type { Mac } from '../../lib/mac.ts';
import type { FileBoot } from '../../netboot/contract.ts';
import { fileBoot } from '../../netboot/files.ts';
import { HARDWARE_REPORT } from '../../netboot/installer.ts';
import { answerReport } from '../../netboot/reports.ts';
import { seatOf } from '../../site/boxes/identity.ts';
import type { Seat } from '../../site/boxes/view.ts';
import { autoAdopt } from '../../site/edits/auto-adopt.ts';
import { type HardwareReport, readHardware } from '../../site/installer/report.ts';
import { formatSteps, type Step } from '../../site/installer/steps.ts';
import { listedSerials } from '../../site/plan/render/adoption.ts';
import { networkOf } from '../../site/plan/render/network.ts';
import type { Site } from '../../site/site.ts';
import { isFirstServer } from './site.ts';
import { DONE, finishing, has, refuse, stuck, writing } from './steps.ts';

export interface Surroundings {
  /** The address of another agent on the network, if one has answered. */
  rival: Ipv4 | undefined;
  /** Leaves a copy of the store for the step `move_store`. */
  exportStore: () => void;
}

/** A wait that lasts this long needs a person. */
const PATIENCE_MS = 60_000;

export function firstBoxBoot(site: Site, { rival, exportStore }: Surroundings): FileBoot {
  const { machines, store, clock } = site;
  const { discovery } = machines;
  let seat: Seat | undefined;
  let unwanted: string | undefined;
  let waiting = { reason: '', sinceMs: 0 };

  /** Starting from the stick counts as the confirmation, unless the PXE lists serials. */
  function adopt(mac: Mac, report: HardwareReport): string {
    const waits = autoAdopt(site, mac, report);
    const pending = discovery.get(mac)?.adoption;
    const plan = pending && store.plans.current().get(pending.pxe)?.plan;
    const { vendor, product, serial } = report.hardware;
    if (waits === undefined || (plan && listedSerials(plan)))
      unwanted = `this site lists no box with the MAC ${mac} or the serial "${serial}" (${vendor} ${product})`;
    else if (pending) discovery.awaits(mac, { ...pending, confirmed: true });
    return pending || !waits ? 'checking which machine this box is' : waits;
  }

  /** Why the box's install must not begin. */
  function refusal({ hardware }: HardwareReport, link: Link): Step[] | undefined {
    if (hardware.disks.length === 0) return stuck('the installer finds no disk in this box');
    if (!isBlank(hardware)) return refuse('not_blank', `its disks: ${summarizeDisks(hardware)}`);
    if (rival) return refuse('not_first', `the agent at ${rival} answers`);
    if (!seat) return unwanted ? stuck(unwanted) : undefined;
    const { plan, machine } = seat.active;
    if (!isFirstServer(plan, machine))
      return stuck(
        `this box is ${machine.name}, and the stick belongs in the server that founds the cluster`,
      );
    const { fixed, vlan } = networkOf(plan, machine);
    return fixed && vlan === link.vlan && !inSubnet(fixed.address, link.subnet)
      ? stuck(
          `the stick is for ${fixed.address}/${fixed.prefix}, and the router here has given it ${link.address}`,
        )
      : undefined;
  }

  function adapted(steps: Step[]): Step[] {
    const system = seat && seatOf(machines.view, seat.active).box.system;
    const [[name, text = ''] = []] = steps;
    const reason = String(text);
    if (name === 'wait') {
      if (reason !== waiting.reason) waiting = { reason, sinceMs: clock.monotonic() };
      return system?.phase === 'Failed' || clock.monotonic() - waiting.sinceMs > PATIENCE_MS
        ? stuck(reason)
        : steps;
    }
    if (has(steps, 'wipe'))
      return has(steps, 'slots')
        ? writing(steps, seat?.active.machine.address)
        : stuck(`a stick needs the layout AB, and ${system?.layoutReason}`);
    if (name === 'restart' && system?.phase !== 'Installed') return stuck(reason);
    exportStore();
    return name === 'restart' ? DONE : finishing(steps);
  }

  return {
    ...fileBoot(site),
    // Each report commits at once, so that the store's copy has it.
    shareOfReport: undefined,
    report(request, body) {
      if (request.client !== request.link.address) return false;
      if (request.path.endsWith(HARDWARE_REPORT)) {
        const report = readHardware(body);
        const active = report.macs.map((mac) => machines.index().byMac.get(mac)).find(Boolean);
        seat = active && seatOf(machines.view, active);
        const refused = !seat?.box.system && refusal(report, request.link);
        if (refused) return formatSteps(refused);
      }
      const answer = answerReport(site, request, body, adopt);
      return typeof answer === 'boolean' ? answer : formatSteps(adapted(answer));
    },
  };
}
