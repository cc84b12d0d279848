/** Lower case with colons: `52:54:00:12:34:56`. */
export type Mac = string & { readonly brand: 'Mac' };

const HEX = '[0-9A-Fa-f]';
const SPELLINGS = [
  `${HEX}{12}`,
  `${HEX}{1,2}(:${HEX}{1,2}){5}`, // BSD's arp drops leading zeros
  `${HEX}{2}([-. ]${HEX}{2}){5}`,
  `${HEX}{4}([-.: ]${HEX}{4}){2}`, // Cisco, Huawei
  `${HEX}{6}[-:]${HEX}{6}`, // HP switches
];

/** In the syntax that JavaScript and the API server's RE2 share. */
export const MAC_PATTERN = `^\\s*(${SPELLINGS.join('|')})\\s*$`;
const spelling = new RegExp(MAC_PATTERN);

export function parseMac(text: string): Mac | undefined {
  if (!spelling.test(text)) return undefined;
  const groups = text
    .trim()
    .toLowerCase()
    .split(/[-.: ]/);
  const digits = groups.map((group) => group.padStart(2, '0')).join('');
  return digits.replace(/..(?!$)/g, '$&:') as Mac;
}

export function macFromBytes(bytes: Uint8Array): Mac {
  return Array.from(bytes.subarray(0, 6), (byte) => byte.toString(16).padStart(2, '0')).join(':') as Mac;
}

export function macToBytes(mac: Mac): Buffer {
  return Buffer.from(mac.replaceAll(':', ''), 'hex');
}

/** Whether two lists have a MAC in common, and so name the same box. */
export const sharesMac = (a: readonly Mac[], b: readonly Mac[]): boolean => a.some((mac) => b.includes(mac));

/** BSD's arp drops every leading zero. One short group among full ones is more likely a digit that was lost. */
export function doubtAboutMac(text: string): string | undefined {
  const groups = text.trim().split(':');
  const short = groups.filter((group) => group.length === 1).length;
  const isUneven = short === 1 || (short > 1 && groups.some((group) => /^0./.test(group)));
  const mac = isUneven && parseMac(text);
  return mac
    ? `${text.trim()} is read as ${mac}, but its other groups have two digits: is one missing?`
    : undefined;
}
