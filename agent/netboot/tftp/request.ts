/** What a read request means: the file that it names, and the terms on which it is sent. */
import { bootPath } from '../contract.ts';
import { DATA_HEADER_BYTES, type Options } from './codec.ts';

export interface Terms {
  blockBytes: number;
  windowBlocks: number;
  /** How long the client may wait before it sends again. */
  timeoutMs: number;
  /** The options to acknowledge. With none, the first block is the answer. */
  accepted: Options;
}

const DEFAULT_BLOCK_BYTES = 512;
/** atftp waits this long even when it has asked for less. */
const DEFAULT_TIMEOUT_SECONDS = 5;
/** Enough for jumbo frames. */
const MAX_BLOCK_BYTES = 9212;
const IP_AND_UDP_HEADER_BYTES = 28;
/** A longer burst only overruns a cheap switch. */
const MAX_WINDOW_BLOCKS = 16;
const MAX_WINDOW_BYTES = 40_000;

/** Some ROMs run on past the name's end, into DHCP's end option (0xff) and whatever follows it. */
export function pathOf(name: Buffer): string {
  const stray = name.findIndex((byte) => byte < 0x20 || byte === 0xff);
  const text = name.toString('utf8', 0, stray < 0 ? name.length : stray);
  let end = text.length;
  while (end > 0 && ' \x7f\ufffd'.includes(text.charAt(end - 1))) end--;
  return bootPath(text.slice(0, end));
}

/** An option that is unknown or out of range is left out of the answer, which declines it (RFC 2347). */
export function negotiate(asked: Options, fileBytes: number, mtu: number): Terms {
  const number = (name: string, least: number, most = Infinity): number | undefined => {
    const text = asked.get(name) ?? '';
    return /^\d+$/.test(text) && Number(text) >= least && Number(text) <= most ? Number(text) : undefined;
  };
  // Firmware does not put fragments together.
  const fits = Math.min(MAX_BLOCK_BYTES, mtu - IP_AND_UDP_HEADER_BYTES - DATA_HEADER_BYTES);
  const blockBytes = Math.min(number('blksize', 8) ?? DEFAULT_BLOCK_BYTES, fits);
  const widest = Math.max(1, Math.min(MAX_WINDOW_BLOCKS, Math.floor(MAX_WINDOW_BYTES / blockBytes)));
  const windowBlocks = Math.min(number('windowsize', 1) ?? 1, widest);
  const timeoutSeconds = number('timeout', 1, 255);

  const answers = new Map([
    ['blksize', number('blksize', 8) && blockBytes],
    ['windowsize', number('windowsize', 1) && windowBlocks],
    ['timeout', timeoutSeconds],
    // curl takes a size of 0 for an error.
    ['tsize', fileBytes],
  ]);
  const accepted = new Map([...asked.keys()].flatMap((name) => answer(name, answers.get(name))));
  return {
    blockBytes: accepted.has('blksize') ? blockBytes : DEFAULT_BLOCK_BYTES,
    windowBlocks,
    timeoutMs: Math.max(timeoutSeconds ?? 0, DEFAULT_TIMEOUT_SECONDS) * 1000,
    accepted,
  };
}

function answer(name: string, value: number | undefined): [string, string][] {
  return value ? [[name, String(value)]] : [];
}
