/** What each column of a machine list is for, by its index. */
export interface Columns {
  macs: number[];
  name?: number;
  address?: number;
  serial?: number;
  /** Each column's name as a var: `Serial No.` is `serial_no`. */
  keys: string[];
}

// Each list is matched against a header without its spaces and punctuation, best first.
const NAMES = [
  /^(host|node|machine)name$/,
  /^name$/,
  /^(server|computer|device|system)name$/,
  /^(host|node|machine|fqdn)$/,
];
const ADDRESSES = [/^(host|node|static|fixed|reserved)?ip(v4)?(add?r\w*)?$/, /^(fixed)?address$/];
const SERIALS = [/^(system|chassis)?seri(al|en)(no|nr|num\w*)?$/, /^(sn|servicetag)$/];

const MAC =
  /(^|_|nic|eth|lan|lom|pxe|boot|port|host)\d*(mac(s|id|add?r[a-z]*)?|(hw|hardware|ethernet)_?addr[a-z]*)\d*(_|$)/;
/** A management controller or a radio never netboots the host, so its MAC is only a var. */
const NOT_FOR_BOOT =
  /(^|_)(bmc|ipmi|i?drac|ilom?|imm|xcc|cimc|irmc|oob|mgmt|management|wi_?fi|wlan|wireless|bluetooth|bt|switch|vendor|oui|type|count)(\d|_|mac|$)/;

function keyOf(header: string): string {
  const words = header
    .normalize('NFC')
    .toLowerCase()
    .match(/[\p{L}\p{M}\p{N}]+/gu);
  return words?.join('_') ?? '';
}

export function isMacHeader(header: string): boolean {
  const key = keyOf(header);
  return MAC.test(key) && !NOT_FOR_BOOT.test(key);
}

export function columnsOf(headers: string[]): Columns {
  const keys = headers.map((header, index) => keyOf(header) || `column_${index + 1}`);
  const find = (patterns: RegExp[]): number | undefined =>
    patterns
      .map((pattern) => keys.findIndex((key) => pattern.test(key.replaceAll('_', ''))))
      .find((index) => index !== -1);
  return {
    macs: headers.flatMap((header, index) => (isMacHeader(header) ? [index] : [])),
    name: find(NAMES),
    address: find(ADDRESSES),
    serial: find(SERIALS),
    keys,
  };
}
