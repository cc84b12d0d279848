import { readdirSync, readFileSync } from 'node:fs';
import { decodeMessage } from '../../../agent/netboot/dhcp/codec.ts';

const folder = new URL('../packets/', import.meta.url);

export const CAPTURED_MAC = '52:54:00:12:34:56';

export const CAPTURES = readdirSync(folder)
  .filter((file) => /-(discover|request)(-4011)?\.hex$/.test(file))
  .map((file) => file.replace('.hex', ''));

export function capturedBytes(name: string) {
  return Buffer.from(readFileSync(new URL(`${name}.hex`, folder), 'utf8').trim(), 'hex');
}

export function captured(name: string) {
  return decodeMessage(capturedBytes(name))!;
}
