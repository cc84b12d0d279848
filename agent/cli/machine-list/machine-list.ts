import { parseIpv4, type Ipv4 } from '../../lib/ipv4.ts';
import { parseMac, type Mac } from '../../lib/mac.ts';
import { dnsName } from '../../api/values.ts';
import { columnsOf, type Columns } from './columns.ts';
import { readTable, type Row } from './table.ts';

export interface ListedMachine {
  name: string;
  macs: Mac[];
  address?: Ipv4;
  vars?: Record<string, string>;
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

/** Reads a vendor's or a spreadsheet's CSV. If any row is in doubt, it throws with a line for each. */
export function readMachineList(bytes: Uint8Array, file: string): ListedMachine[] {
  const { header, rows } = readTable(bytes, file);
  const columns = columnsOf(header.cells);
  const errors: string[] = [];
  const lines = new Map<string, number>();
  const machines = rows
    .filter((row) => !isComment(row, columns))
    .flatMap(({ line, cells }) => {
      const refuse: Refuse = (message) => errors.push(`${file}:${line}: ${message}`);
      const machine = readRow(cells, columns, refuse);
      for (const claim of machine ? claimsOf(machine) : []) {
        if (lines.has(claim)) refuse(`${claim} is also on line ${lines.get(claim)}`);
        else lines.set(claim, line);
      }
      return machine ?? [];
    });
  if (errors.length > 0) throw new Error(errors.join('\n'));
  if (machines.length === 0) throw new Error(`${file}:${header.line}: there is no machine below the header`);
  return machines;
}

function isComment({ cells }: Row, columns: Columns): boolean {
  const [first = ''] = cells;
  if (!/^#(?!\d*$)/.test(first) || FORMULA_ERROR.test(first)) return false;
  return columns.macs.includes(0) || !columns.macs.some((at) => cells[at]);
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
  const vars = readVars(cells, columns, refuse);
  return name ? { name, macs, ...(address && { address }), ...(vars && { vars }) } : undefined;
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
  const address = parseIpv4(cell);
  if (!address)
    refuse(`${quoted(cell)} is not an IPv4 address such as 192.0.2.11: mend it, or rename the column`);
  return address;
}

function readVars(cells: string[], columns: Columns, refuse: Refuse): Record<string, string> | undefined {
  const taken = [columns.name, columns.address, ...columns.macs];
  const vars = new Map<string, string>();
  columns.keys.forEach((key, index) => {
    const value = cells[index];
    if (!value || taken.includes(index)) return;
    if ((vars.get(key) ?? value) !== value) refuse(`two columns give ${key} a value: rename one`);
    vars.set(key, value);
  });
  return vars.size > 0 ? Object.fromEntries(vars) : undefined;
}

function quoted(cell: string): string {
  return JSON.stringify(cell.length > 80 ? `${cell.slice(0, 80)}…` : cell);
}
