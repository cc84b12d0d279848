/** Fetches from the agent as firmware and loaders do. */
import { once } from 'node:events';
import { type IncomingMessage, request, type RequestOptions } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { createClient } from 'tftp';
import { probePath } from '../../site/render/paths.ts';

export interface Place {
  protocol: 'tftp' | 'http';
  /** For HTTP, with its port. */
  host: string;
  path: string;
}

const TIMEOUT_MS = 10_000;
const SAMPLE_BYTES = 4096;

/** A boot file is a URL, or a name on the TFTP server. */
export function placeOf(file: string, tftpHost: string): Place {
  const [, host, path] = /^http:\/\/([^/]+)\/(.*)$/.exec(file) ?? [];
  return host && path
    ? { protocol: 'http', host, path }
    : { protocol: 'tftp', host: tftpHost, path: file.replace(/^\//, '') };
}

export const urlOf = ({ protocol, host, path }: Place): string => `${protocol}://${host}/${path}`;

export async function fetchWhole(place: Place): Promise<Buffer> {
  if (place.protocol === 'http') return buffer(await askHttp(place, {}, 200));
  // This stream says `close` before its data has been read, which Node's consumers take for a fault.
  const chunks: Buffer[] = [];
  await once(
    openTftp(place).on('data', (chunk: Buffer) => chunks.push(chunk)),
    'end',
  );
  return Buffer.concat(chunks);
}

/** The size of a kernel or an initrd. It never asks for the last byte, which would be a delivery. */
export async function fetchSize(image: Place): Promise<number> {
  const place = { ...image, path: probePath(image.path) };
  if (place.protocol === 'tftp') {
    const stream = openTftp(place);
    const [{ size }] = (await once(stream, 'stats')) as [{ size: number }];
    stream.on('error', () => undefined).abort();
    return size;
  }
  const size = Number((await askHttp(place, { method: 'HEAD' }, 200)).resume().headers['content-length']);
  const last = Math.min(SAMPLE_BYTES, size - 1) - 1;
  if (last >= 0) await buffer(await askHttp(place, { headers: { range: `bytes=0-${last}` } }, 206));
  return size;
}

/** The package's client loses blocks with any larger window. */
function openTftp({ host, path }: Place): ReturnType<ReturnType<typeof createClient>['createGetStream']> {
  return createClient({ host, windowSize: 1, timeout: TIMEOUT_MS / 4 }).createGetStream(path);
}

async function askHttp(place: Place, options: RequestOptions, wanted: number): Promise<IncomingMessage> {
  const outgoing = request(urlOf(place), { ...options, agent: false, timeout: TIMEOUT_MS });
  outgoing.on('timeout', () => outgoing.destroy(new Error('timed out'))).on('error', () => undefined);
  const [response] = (await once(outgoing.end(), 'response')) as [IncomingMessage];
  if (response.statusCode === wanted) return response;
  response.destroy();
  throw new Error(`HTTP ${response.statusCode}`);
}

/**
 * The kernel and the initrds that one of our scripts loads: URLs under iPXE, and TFTP names under GRUB.
 * None if it goes to the disk. The kernel's arguments are left out, since they may quote a Secret.
 */
export function imageFilesOf(script: string): string[] {
  const kernel = /^(?:kernel|if linux) ([^\s;]+)/m.exec(script)?.[1];
  const initrds = [...script.matchAll(/^(?:initrd| *if initrd) (.+?)(?: \|\||;)/gm)];
  return kernel ? [kernel, ...initrds.flatMap(([, names = '']) => names.split(' '))] : [];
}
