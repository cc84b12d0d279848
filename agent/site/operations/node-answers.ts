/** Answers the node service: it reports every few seconds, and stages a new system with the installer's own steps. */
import { basename, dirname } from 'node:path/posix';
import { type Plan, redact } from '../../api/plan.ts';
import { digest } from '../../lib/json.ts';
import { formatSize } from '../../lib/units.ts';
import type { Mac } from '../../lib/mac.ts';
import { skewOf } from '../boxes/clock-skew.ts';
import { activeOf, boxesWith, seatOfBox } from '../boxes/identity.ts';
import type { Seat } from '../boxes/view.ts';
import { type AgentKey, nodeToken } from '../installer/agent-keys.ts';
import { setClock } from '../installer/clock.ts';
import { firstEndOf, type NodeReport, readNodeReport, REFUSAL } from '../installer/node-report.ts';
import { saying, type Step } from '../installer/steps.ts';
import { stageSteps } from '../installer/write.ts';
import { imageFault } from '../plan/image.ts';
import { dataDirOf, furtherKept, unkeptDataDir, whyNoSlots } from '../plan/layout.ts';
import { hideTokens, nodePath } from '../plan/render/paths.ts';
import { formatLabel } from '../plan/settings.ts';
import { askRenewal } from '../requests/renewals.ts';
import { upgradeOf } from '../requests/requests.ts';
import type { Box } from '../store/ledger.ts';
import { type Channel, clockOf, factsOf, finish, type InstallerSite } from './answers.ts';
import { type Instruction, instruct } from './instructions.ts';
import { sameToken, type Ticket } from './tickets.ts';
import { datastoreMinor, snapshotOf, wantedBy } from './upgrades.ts';

/** A node that has proved which box it is. */
export interface Caller extends Channel {
  mac: Mac;
  box: Box;
}

/** Between two reports. */
const PAUSE_SECONDS = { idle: 10, staging: 3, busy: 1 };
const CLOCK_SLACK_MS = 60_000;

export function boxOfNode({ store }: InstallerSite, mac: Mac, key: AgentKey, token: string): Box | undefined {
  return boxesWith(store, [mac]).find(({ system }) => system && sameToken(nodeToken(key, system), token));
}

export const withoutSecrets = (text: string, plan: Plan | undefined): string =>
  hideTokens(redact(text, plan?.secrets ?? {}));

const refuse = (reason: string): Step[] => saying('fail', REFUSAL + reason);

function stage(site: InstallerSite, { mac }: Caller, seat: Seat, report: NodeReport): Step[] | undefined {
  const { plan, machine } = seat.active;
  const facts = factsOf(site, seat.active);
  if (!facts) return undefined;
  const fault = imageFault(facts, plan.spec) ?? whyNoSlots(facts, report.firmware);
  if (fault) return refuse(`its new image ${fault}`);
  const unkept = unkeptDataDir(plan.spec, machine);
  if (unkept) return refuse(unkept);
  if (facts.sizeBytes > report.slotBytes)
    return refuse(
      `its new image needs ${formatSize(facts.sizeBytes)}, and its slots have ${formatSize(report.slotBytes)}: only "pxelet reinstall ${machine.name}" makes them larger`,
    );
  // A store that was refilled does not know the tokens of the install.
  site.machines.dispatch(seat.box.id, { is: 'system given', seed: `${machine.name}/upgrade/${seat.box.id}` });
  return stageSteps(site.assets, plan, `${nodePath(mac)}/job/${formatLabel(wantedBy(seat))}`);
}

function stepsOf(site: InstallerSite, caller: Caller, instruction: Instruction, report: NodeReport): Step[] {
  switch (instruction.to) {
    case 'stage': {
      const steps = stage(site, caller, instruction.seat, report);
      return steps ? [['stage', instruction.attempt], ...steps] : [];
    }
    case 'try': {
      const { active, box } = instruction.seat;
      const { spec } = active.plan;
      const kept = furtherKept(spec, active.machine);
      site.machines.dispatch(box.id, { is: 'system given', kept });
      const snapshot = `${dataDirOf(spec, active.machine)}/${snapshotOf(datastoreMinor(box))}`;
      const seconds = Math.ceil(spec.install.joinTimeout / 1000);
      return [
        ['attempt', instruction.attempt],
        ...(box.system?.role === 'server'
          ? [['snapshot', dirname(snapshot), basename(snapshot)] satisfies Step]
          : []),
        ['trial', seconds, Number(instruction.isOneWay), ...kept],
      ];
    }
    default:
      return [[instruction.to === 'restart' ? 'reboot' : instruction.to.replace(' ', '_')]];
  }
}

/** Takes in the node's clock and certificates, and gives the step that sets its clock, if that is to be done. */
function noteHost(site: InstallerSite, { id }: Box, report: NodeReport): Step[] {
  const { machines, store } = site;
  const { view } = machines;
  const { clockMs = view.nowMs, isSynced, certificates } = report;
  const box = store.boxes.get(id) as Box;
  // Only forwards, as after a flat battery: the agent's own clock may be the wrong one.
  const isBehind = !isSynced && clockMs < view.nowMs - CLOCK_SLACK_MS;
  const steps = isBehind ? setClock(clockMs, clockOf(site)).steps : [];
  const { host: before } = view.signsOf(box);
  const skewMs = steps.length > 0 ? undefined : skewOf(clockMs - view.nowMs, before?.skewMs);
  // Parsing certificates is slow, and each report repeats them.
  const certificatesId = digest(certificates);
  const certificatesEndMs =
    before?.certificatesId === certificatesId ? before.certificatesEndMs : firstEndOf(certificates);
  machines.notice(id, { host: { skewMs, isSynced, certificatesId, certificatesEndMs } });
  const seat = seatOfBox(view, box);
  if (seat && certificatesEndMs !== undefined && view.canRecord)
    store.transaction(() => askRenewal(view, seat));
  return steps;
}

export function answerNode(site: InstallerSite, caller: Caller, body: string): Step[] {
  const { machines, store } = site;
  const { box } = caller;
  const { services, view } = machines;
  const plan = activeOf(view, box)?.plan;
  const report = readNodeReport(body, (log) => withoutSecrets(log, plan));
  const instruction = instruct(machines, box, report);
  if (services.takeCall(box, report.boot)) return [['reboot']];

  const journal = services.journals.get(box.id);
  const steps: Step[] = [
    ...noteHost(site, box, report),
    ...(journal && journal.text === undefined ? [['logs', journal.lines] satisfies Step] : []),
    ...(instruction ? stepsOf(site, caller, instruction, report) : []),
  ];
  // The node takes the rest of an answer for its staging.
  if (steps.some(([name]) => name === 'stage')) return steps;
  const operation = store.operations.get(box.id);
  const isBusy = (operation && !operation.halt) || report.slots?.trial;
  return [...steps, ['pause', PAUSE_SECONDS[isBusy ? 'busy' : report.staging ? 'staging' : 'idle']]];
}

/** The ticket of a staging, for as long as the system with that label is the one that is asked for. */
export function stagingTicket(
  { machines, store }: InstallerSite,
  { box }: Caller,
  label: string,
): Ticket | undefined {
  const ticket = upgradeOf(store, box) && machines.upgradeTicket(box);
  return ticket && formatLabel(wantedBy({ active: ticket.active, box })) === label ? ticket : undefined;
}

export function answerStagedPartitions(
  site: InstallerSite,
  caller: Caller,
  ticket: Ticket,
  body: string,
): Step[] {
  const { mac, box } = caller;
  if (!box.system) return [];
  const finished = finish(site, caller, { ticket, mac, system: box.system }, body);
  if (!('failure' in finished)) return finished.steps;
  // The peers are told the reason of a refusal.
  return finished.mayQuoteSecret ? saying('fail', finished.failure) : refuse(finished.failure);
}
