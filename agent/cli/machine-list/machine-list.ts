import { LIMITS } from '../../api/limits.ts';
import type { Machine } from '../../api/pxe.ts';
import type { RawSpec } from '../../api/spec.ts';
import { dnsName } from '../../api/values.ts';
import { union } from '../../lib/collections.ts';
import { type Ipv4, parseHostAddress } from '../../lib/ipv4.ts';
import { doubtAboutMac, type Mac, parseMac } from '../../lib/mac.ts';
import type { Secrets } from '../../api/plan.ts';
import { BMC_NIC, type Columns, columnsOf, describeColumn, roleIn, secretOf } from './columns.ts';
import { readTable } from './table.ts';

export interface ListedMachine {
  name: string;
  macs: Mac[];
  address?: Ipv4;
  role?: Machine['role'];
  vars?: Record<string, string>;
  power?: { address: string; secret: string };
  /** By name. They are stored beside the PXE, and are no part of it. */
  secrets?: Secrets;
}

type Refuse = (message: string) => void;

const machineName = dnsName.max(63);
/** How lists say that a machine has no such thing. */
const NOTHING = /^(|[-–—]+|n\/?a|#n\/a|none|null)$/i;
/** What a failed formula leaves in a cell: `#N/A`, `#REF!`, `#NAME?` or `#NV`. */
const FORMULA_ERROR = /^#(N\/?[ADV]|[\p{Lu}/\d]+[!?])$/u;
const SCIENTIFIC = /^\d([.,]\d+e\+?|e\+)\d+$/i;
/** Digits that lost their leading zeros, gained a fraction or grouping, or were rounded to six places. */
const NUMBER = /^(\d{1,11}|\d+[.,]\d+|\d{1,3}([,.' \u00A0\u202F]\d{3})+([.,]\d+)?|\d{6}0{6})$/;
const NO_MACHINE = /^(switch|pdu|ups|cabinet|patch panel)$/i;

export interface MachineList {
  machines: ListedMachine[];
  /** What was made of each column, and of each row that is not simply a machine. */
  notes: string[];
  warnings: string[];
}

/** Reads a vendor's or a spreadsheet's CSV for a PXE. It throws one error that lists every bad row. */
export function readMachineList(
  bytes: Uint8Array,
  file: string,
  spec: RawSpec = {},
  encoding?: string,
): MachineList {
  const { header, rows } = readTable(bytes, file, encoding);
  const columns = columnsOf(
    header.cells,
    rows.map(({ cells }) => cells),
    spec,
  );
  const notes = header.cells.flatMap((cell, at) =>
    cell ? `column ${quoted(cell)}: ${describeColumn(columns, at)}` : [],
  );
  const warnings = columns.secrets
    .filter((at) => columns.vars.includes(at))
    .map(
      (at) =>
        `${columns.keys[at]} stays a var, since a template reads it. Vars go to the hub and into history: read a Secret instead`,
    );
  const errors: string[] = [];
  const lines = new Map<string, number>();
  const machines = new Map<string, ListedMachine>();
  const isNumbered = rows.every(({ cells: [first = ''] }) => first.startsWith('#'));

  for (const { line, cells } of rows) {
    const to = (list: string[]) => (message: string) => void list.push(`${file}:${line}: ${message}`);
    const [refuse, note] = [to(errors), to(notes)];
    const whyNot = isComment(cells, isNumbered) ? 'it is commented out' : whyNoMachine(cells, columns);
    if (whyNot) note(`skipped: ${whyNot}`);
    const machine = whyNot ? undefined : readRow(cells, columns, refuse);
    if (!machine) continue;
    for (const word of columns.macs.flatMap((at) => cells[at]?.split(/[\s,;|/]/) ?? [])) {
      const doubt = doubtAboutMac(word);
      if (doubt) to(warnings)(doubt);
    }
    const earlier = columns.nic === undefined ? undefined : machines.get(machine.name);
    const known = earlier ? claimsOf(earlier) : [];
    for (const claim of claimsOf(machine).filter((one) => !known.includes(one))) {
      if (lines.has(claim)) refuse(`${claim} is also on line ${lines.get(claim)}`);
      else lines.set(claim, line);
    }
    if (earlier)
      note(
        `a further NIC of ${machine.name}, which keeps its first address and the vars that its rows share`,
      );
    machines.set(machine.name, earlier ? withNic(earlier, machine) : machine);
  }
  const servers = [...machines.values()].flatMap(({ name, role }) => (role === 'server' ? name : []));
  if (servers.length > LIMITS.adoptedServers)
    errors.push(
      `${file}:${header.line}: ${servers.length} machines would be k3s servers, and the limit is ${LIMITS.adoptedServers}: if the column is not about k3s, rename it`,
    );
  if (servers.length > 0) notes.push(`k3s servers, which get the server token: ${servers.join(', ')}`);
  if (errors.length > 0) throw new Error(errors.join('\n'));
  if (machines.size === 0) {
    const skipped = notes.filter((text) => text.startsWith(`${file}:`));
    throw new Error([`${file}:${header.line}: there is no machine below the header`, ...skipped].join('\n'));
  }
  return { machines: [...machines.values()], notes, warnings };
}

/** `#2` numbers a row if every row begins so. Otherwise it is a row whose first cell was 2. */
function isComment([first = '']: string[], isNumbered: boolean): boolean {
  return /^(#|\/\/)/.test(first) && !FORMULA_ERROR.test(first) && !(isNumbered && /^#\d*$/.test(first));
}

function whyNoMachine(cells: string[], { kinds, nic, managementOnly, macs }: Columns): string | undefined {
  const kind = kinds.map((at) => cells[at] ?? '').find((cell) => NO_MACHINE.test(cell));
  if (kind) return `it is a ${kind.toLowerCase()}`;
  if (nic === undefined) return undefined;
  const name = cells[nic] ?? '';
  if (BMC_NIC.test(name) || /^(true|yes|1)$/i.test(cells[managementOnly ?? -1] ?? ''))
    return `${quoted(name)} is a management port`;
  return macs.every((at) => NOTHING.test(cells[at] ?? '')) ? `${quoted(name)} has no MAC` : undefined;
}

function withNic({ vars = {}, ...machine }: ListedMachine, nic: ListedMachine): ListedMachine {
  const shared = Object.entries(vars).filter(([key, value]) => nic.vars?.[key] === value);
  return {
    ...nic,
    ...machine,
    macs: union(machine.macs, nic.macs),
    vars: shared.length > 0 ? Object.fromEntries(shared) : undefined,
  };
}

function claimsOf({ name, macs, address }: ListedMachine): string[] {
  return [
    `the name ${name}`,
    ...macs.map((mac) => `the MAC ${mac}`),
    ...(address ? [`the address ${address}`] : []),
  ];
}

function readRow(cells: string[], columns: Columns, refuse: Refuse): ListedMachine | undefined {
  const cellAt = (index: number | undefined): string => {
    const cell = (index !== undefined && cells[index]) || '';
    return NOTHING.test(cell) ? '' : cell;
  };
  if (cells.slice(columns.keys.length).some(Boolean)) {
    refuse('the row has more cells than the header: put a value that holds the separator in quotes');
    return undefined;
  }
  const macCells = columns.macs.map(cellAt).filter(Boolean);
  if (macCells.length === 0) {
    refuse('the row has no MAC: add one, or remove the row');
    return undefined;
  }
  const macs = [...new Set(macCells.flatMap((cell) => readMacs(cell, refuse)))];
  const name =
    columns.name === undefined
      ? deriveName(cellAt(columns.serial), macs, refuse)
      : readName(cellAt(columns.name), refuse);
  const address = readAddress(cellAt(columns.address), refuse);
  const role = readRole(cellAt(columns.role), refuse);
  const vars = readVars(cells, columns, refuse);
  if (!name) return undefined;
  const secrets = readSecrets(name, cells, columns);
  const [bmc, secret] = [cellAt(columns.bmc.address), `${name}-bmc`];
  const { username, password } = secrets?.[secret] ?? {};
  const power = bmc && username && password ? { address: powerAddress(bmc), secret } : undefined;
  return { name, macs, address, ...(role && { role }), vars, power, secrets };
}

function readSecrets(machine: string, cells: string[], columns: Columns): Secrets | undefined {
  const secrets: Secrets = {};
  for (const index of columns.secrets) {
    const [{ suffix, key }, value] = [secretOf(columns, index), cells[index]];
    if (value) (secrets[`${machine}-${suffix}`] ??= {})[key] = value;
  }
  return Object.keys(secrets).length > 0 ? secrets : undefined;
}

function powerAddress(cell: string): string {
  if (!cell.includes('://')) return `redfish://${parseHostAddress(cell) ?? cell}`;
  return cell.replace(/^https:/, 'redfish:').replace(/^http:/, 'redfish+http:');
}

function readMacs(cell: string, refuse: Refuse): Mac[] {
  // Word processors turn hyphens into dashes, and a leading apostrophe marks a cell as text.
  const text = cell
    .replace(/^'/, '')
    .replace(/[‐-―−]/g, '-')
    .replace(/[^\S\n]+/g, ' ');
  if (SCIENTIFIC.test(text) || NUMBER.test(text)) {
    refuse(
      `${quoted(cell)} looks like a MAC that a spreadsheet turned into a number: enter it again, with colons`,
    );
    return [];
  }
  const words = text.split(/[,;|/\n]/).flatMap((part) => (parseMac(part) ? [part] : part.split(' ')));
  const macs = words.filter(Boolean).map(parseMac);
  if (macs.length > 0 && macs.every((mac) => mac !== undefined)) return macs;
  refuse(`${quoted(cell)} is not a MAC address such as 52:54:00:12:34:56`);
  return [];
}

function readName(cell: string, refuse: Refuse): string | undefined {
  const name = cell.toLowerCase();
  if (machineName.safeParse(name).success) return name;
  refuse(
    cell
      ? `${quoted(cell)} is not a host name: use up to 63 letters, digits, "-" and "."`
      : 'the row has no name',
  );
  return undefined;
}

function deriveName(serial: string, [mac]: Mac[], refuse: Refuse): string | undefined {
  if (SCIENTIFIC.test(serial)) {
    refuse(
      `${quoted(serial)} looks like a serial that a spreadsheet turned into a number: enter it again as text`,
    );
    return undefined;
  }
  const slug =
    serial
      .toLowerCase()
      .match(/[a-z\d]+/g)
      ?.join('-') ?? mac?.replaceAll(':', '');
  return slug && readName(`node-${slug}`, refuse);
}

function readAddress(cell: string, refuse: Refuse): Ipv4 | undefined {
  if (/^(dhcp)?$/i.test(cell)) return undefined;
  const address = parseHostAddress(cell);
  if (!address)
    refuse(`${quoted(cell)} is not an IPv4 address such as 192.0.2.11: correct it, or rename the column`);
  return address;
}

function readRole(cell: string, refuse: Refuse): Machine['role'] {
  const role = roleIn(cell);
  if (cell && !role) refuse(`${quoted(cell)} is not a k3s role: write server or agent, or rename the column`);
  return role;
}

function readVars(cells: string[], columns: Columns, refuse: Refuse): Record<string, string> | undefined {
  const vars = new Map<string, string>();
  columns.keys.forEach((key, index) => {
    const value = cells[index];
    if (!value || !columns.vars.includes(index)) return;
    if ((vars.get(key) ?? value) !== value) refuse(`two columns give ${key} a value: rename one`);
    vars.set(key, value);
  });
  return vars.size > 0 ? Object.fromEntries(vars) : undefined;
}

function quoted(cell: string): string {
  return JSON.stringify(cell.length > 80 ? `${cell.slice(0, 80)}…` : cell);
}
