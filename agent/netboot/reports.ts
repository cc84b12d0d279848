/** Takes what machines POST: their hardware, an install's progress and end, and the node service's reports. */
import { PIECES_FIELD, type Plan, redact, type Secrets } from '../api/plan.ts';
import { activeOf, seatOf } from '../site/boxes/identity.ts';
import { KNOWN_CAUSE } from '../site/installer/node-report.ts';
import { BadReport, printable } from '../site/installer/report.ts';
import { formatSteps, saying, type Step } from '../site/installer/steps.ts';
import { isOwnStep } from '../site/installer/write.ts';
import { type Adopt, answerHardware, answerPartitions } from '../site/operations/answers.ts';
import {
  answerNode,
  answerStagedPartitions,
  type Caller,
  withoutSecrets,
} from '../site/operations/node-answers.ts';
import type { Ticket } from '../site/operations/tickets.ts';
import { hasSecrets, withPrivateQuote } from '../site/plan/quotes.ts';
import { hideTokens, parseBootPath } from '../site/plan/render/paths.ts';
import type { BootSite, FileBoot, FileRequest } from './contract.ts';
import { HARDWARE_REPORT } from './installer.ts';
import { callerOf, jobOf, type JobRequest } from './jobs.ts';

const FAILURE_TEXT_LENGTH = 4096;

export function takeReports(site: BootSite, adopt?: Adopt): Omit<FileBoot, 'open'> {
  const { machines } = site;
  return {
    shareOfReport({ path }) {
      const asked = parseBootPath(path);
      // An unknown box may be adopted, and that edit takes effect in a commit of its own.
      const isListed =
        asked.under === 'token' || (asked.under === 'mac' && machines.index().byMac.has(asked.mac));
      return isListed ? site.store.share : undefined;
    },

    report(request, body) {
      const answer = answerReport(site, request, body, adopt);
      return typeof answer === 'boolean' ? answer : formatSteps(answer);
    },
  };
}

/** The steps that the machine is to carry out or, for a report that gets none, whether its URL exists. */
export function answerReport(
  site: BootSite,
  request: FileRequest,
  body: string,
  adopt?: Adopt,
): Step[] | boolean {
  const { machines } = site;
  const { timeline } = machines;
  const { path, link, tls } = request;
  const asked = parseBootPath(path);
  if (asked.under === 'mac' && asked.file === HARDWARE_REPORT && !asked.probe)
    return tls
      ? answerHardware(site, asked.mac, { link, key: tls.key }, body, adopt)
      : saying('restart', "it runs another version of the installer than the agent's");
  const job = jobOf(site, asked, request);
  if (job) return takeJobReport(site, job, body);
  const node = callerOf(site, asked, request);
  if (node && asked.under === 'node') return takeNodeReport(site, node, asked.area, body);
  if (asked.under !== 'token' || asked.rest.length) return false;
  const ticket = machines.redeem(asked.name, asked.token);
  if (!ticket || ticket.plan.spec.image) return false;
  if (asked.area !== 'done' && asked.area !== 'failed') return false;
  const failure = describeFailure(body, ticket.plan.secrets);
  if (ticket.grant) conclude(site, ticket, asked.area === 'failed' ? `the installer ${failure}` : undefined);
  else if (ticket.plan.spec.policy === 'Once') return false;
  else if (asked.area === 'done') timeline.add(asked.name, 'booted', 'reported that it is up');
  else timeline.add(asked.name, 'failed', failure);
  return true;
}

function conclude({ machines }: BootSite, { active }: Ticket, failure: string | undefined): void {
  const { id } = seatOf(machines.view, active).box;
  machines.dispatch(id, failure === undefined ? { is: 'installed' } : { is: 'failed', failure });
}

function describeFailure(body: string, secrets: Secrets): string {
  const text = hideTokens(redact(body, secrets))
    .slice(-FAILURE_TEXT_LENGTH)
    .replace(/[^\P{Cc}\n\t]|\p{Surrogate}/gu, '')
    .trim();
  if (!text) return 'reported a failure';
  if (hasSecrets({ secrets })) return withPrivateQuote('reported a failure', text);
  // The text is most often the end of a log, whose last line is the error.
  const last = text.slice(text.lastIndexOf('\n') + 1).trim();
  return `reported a failure: ${last}${last === text ? '' : `\n${text}`}`;
}

/** A piece that the machine finds corrupt may have rotted on the agent's own disk. */
async function mendPiece({ assets, planner }: BootSite, plan: Plan, name: string | undefined): Promise<void> {
  const pieces = plan.assets[PIECES_FIELD];
  const file = name && pieces && assets.file(pieces, name);
  if (!file) return;
  // Planning makes it anew, or tells why it cannot.
  await assets.dropIfDamaged(file).catch(() => undefined);
  planner.request(plan.name);
}

const corruptPiece = (cause: string): string | undefined => /is corrupt at (\d+) MiB$/.exec(cause)?.[1];

function takeNodeReport(site: BootSite, node: Caller, area: string, body: string): Step[] | boolean {
  const { machines, store } = site;
  const plan = activeOf(machines.view, node.box)?.plan;
  const journal = machines.services.journals.get(node.box.id);
  // Its reader cuts all Secrets in one pass. Cutting some here would hide a longer one from that.
  if (area === 'logs' && journal) journal.text = body.replace(/[^\P{Cc}\n\t]/gu, '');
  if (area !== 'report') return area === 'logs';
  try {
    const steps = answerNode(site, node, body);
    const failed = store.boxes.get(node.box.id)?.system?.failed;
    if (plan && failed && failed.attempt !== node.box.system?.failed?.attempt)
      void mendPiece(site, plan, corruptPiece(failed.reason));
    return steps;
  } catch (error) {
    if (error instanceof BadReport) return false;
    throw error;
  }
}

/** There is no `done`: only the disk's stamp, or the state of its slots, can say that. */
function takeJobReport(
  site: BootSite,
  { ticket, channel, node, area }: JobRequest,
  body: string,
): Step[] | boolean {
  const { grant, plan, active } = ticket;
  if (area === 'partitions') {
    const steps = node
      ? answerStagedPartitions(site, node, ticket, body)
      : answerPartitions(site, ticket, channel, body);
    return steps ?? false;
  }
  // The first line is the step that it is at, and the rest of a failure is the end of its log.
  const [doing = '', ...log] = withoutSecrets(body, plan)
    .trim()
    .split('\n', 21)
    .map((line) => printable(line, 200));
  const isPrivate = hasSecrets(plan);
  const step = !isPrivate || isOwnStep(doing, grant?.target?.path) ? doing : 'at work';
  if (area === 'progress')
    site.machines.timeline.add(active.machine.name, node ? 'upgrading' : 'installing', step);
  else if (area === 'failed' && grant) {
    const cause = log.at(-1) ?? 'it gave no cause';
    const failed = `the installer failed while ${step}`;
    const known = KNOWN_CAUSE.exec(cause)?.[0];
    const message = isPrivate
      ? withPrivateQuote(known ? `${failed}: ${known}` : failed, log.join('\n'))
      : [`${failed}: ${cause}`, ...log.slice(0, -1)].join('\n');
    conclude(site, ticket, message);
    void mendPiece(site, plan, corruptPiece(cause));
  }
  return area === 'progress' || area === 'failed';
}
