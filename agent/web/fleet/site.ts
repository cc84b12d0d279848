/** A site on the fleet page: the parts of its own page, with what the hub knows besides, and with buttons. */
import type { LoggedOperation } from '../../api/operation-log.ts';
import { formatDuration, formatSize } from '../../lib/units.ts';
import type { Page } from '../frame.ts';
import {
  ago,
  badge,
  button,
  card,
  type Content,
  hiddenFields,
  linkTo,
  markup,
  type Markup,
  type Tone,
} from '../html.ts';
import { stateOf } from '../machine.ts';
import type { MachineRow, SiteModel, WaitingBox } from '../model.ts';
import { sitePage } from '../site.ts';
import { labelsOf, type SiteRow } from './sites.ts';

export interface ReportedSite extends SiteModel {
  /** The newest first. */
  operations: LoggedOperation[];
}

/** Beyond this many, the name is typed. */
const MAX_CHOICES = 50;

export function reportedSitePage(
  row: SiteRow,
  site: ReportedSite,
  query: URLSearchParams,
  mayAct: boolean,
): Page {
  const { name, connected, lastSeen } = row;
  const controls = mayAct
    ? {
        machine: (machine: MachineRow) => machineControls(name, machine),
        box: (box: WaitingBox) => boxControls(name, box, site.machines),
      }
    : undefined;
  const silence = lastSeen
    ? markup`<p>The site was last seen ${ago(Date.parse(lastSeen), site.at)}. This page shows its last report. Actions take effect when it reconnects.</p>`
    : markup`<p>The site has never connected: run <code>pxelet setup --hub FILE</code> there.</p>`;
  return sitePage(name, { ...site, controls }, query, {
    remark: !connected && silence,
    cards: [agentCard(row, site.at), operationsCard(site)],
  });
}

function machineControls(site: string, { name, holds = [] }: MachineRow): Markup {
  const confirm =
    holds.some(({ id }) => id !== undefined) && button('Confirm', { site, do: 'confirm', name }, true);
  return markup`<div class="controls">${confirm}${button('Restart', { site, do: 'restart', name })}</div>`;
}

function boxControls(site: string, { mac, adoption }: WaitingBox, machines: MachineRow[]): Content {
  if (adoption)
    return (
      !adoption.confirmed &&
      markup`<div class="controls">${button('Approve', { site, do: 'confirm', name: mac }, true)}</div>`
    );
  const likeliest = machines.toSorted((a, b) => Number(Boolean(b.trouble)) - Number(Boolean(a.trouble)));
  // Nothing is chosen beforehand: the order changes with the machines' health.
  const choice =
    machines.length > MAX_CHOICES
      ? markup`<input name="name" required aria-label="The machine that ${mac} replaces" placeholder="Machine">`
      : markup`<select name="name" required aria-label="The machine that ${mac} replaces"><option value="">Machine</option>${likeliest.map(
          (machine) =>
            markup`<option id="for-${mac}-${machine.name}" value="${machine.name}">${machine.name} (${stateOf(machine)})</option>`,
        )}</select>`;
  return markup`<form class="controls">${hiddenFields({ site, do: 'replace', mac })}${machines.length > 0 && markup`${choice}<button>Replace…</button>`}${button('Add as a new machine', { site, do: 'adopt', mac })}</form>`;
}

function agentCard(row: SiteRow, now: number): Content {
  const { connected, lastSeen, version, freeBytes, credentialExpiresAt } = row;
  const leftMs = Date.parse(credentialExpiresAt ?? '') - now;
  const facts = [version && `pxelet ${version}`, freeBytes !== undefined && `${formatSize(freeBytes)} free`];
  const agent = {
    name: 'Agent',
    aside: connected
      ? badge('good', 'Connected')
      : lastSeen
        ? badge('warn', 'Silent')
        : badge('idle', 'Not set up'),
    notes: [
      lastSeen && markup`Last seen ${ago(Date.parse(lastSeen), now)}`,
      facts.filter(Boolean).join(' · '),
      credentialExpiresAt &&
        (leftMs > 0 ? `Its certificate expires in ${formatDuration(leftMs)}` : 'Its certificate has expired'),
    ],
  };
  const labels = labelsOf(row).map((label) => markup`<a href="${linkTo({ q: label })}">${label}</a> `);
  return card({
    id: 'links',
    title: 'Site',
    items: [agent, ...(labels.length ? [{ name: 'Labels', notes: [labels] }] : [])],
  });
}

const OUTCOMES: Record<LoggedOperation['outcome'], Tone> = {
  Waiting: 'idle',
  Running: 'busy',
  Done: 'good',
  Failed: 'bad',
  Cancelled: 'idle',
};

function operationsCard({ operations, at, flag }: ReportedSite): Content {
  const items = operations.map(({ id, machine, request, outcome, user, by, askedAt, disk, reason }) => ({
    name: `${request} ${machine}`,
    key: id,
    aside: badge(OUTCOMES[outcome], outcome),
    notes: [markup`Asked by ${user ?? `the ${by}`}, ${ago(Date.parse(askedAt), at)}`, disk, reason],
  }));
  return card({ id: 'operations', title: 'Operations', items, command: `pxelet get operations${flag}` });
}
