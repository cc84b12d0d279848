import { rm, truncate } from 'node:fs/promises';
import { LIMITS } from '../api/limits.ts';
import { formatSize } from '../lib/units.ts';
import { appendAll, type Blobs, checkRoom, digestOf, fileBytes, NoRoom, sizeOf, withFile } from './blobs.ts';
import { WEB_PAGE } from './boot-files.ts';
import { BOOT_SIGNATURE } from './images/partitions.ts';
import { startOf } from './images/programs.ts';
import { hasMagic, SECTOR } from './images/volume.ts';
import { type Answer, get, refusal, type RequestOptions } from './request.ts';

export interface Transfer extends Omit<RequestOptions, 'fromByte'> {
  url: URL;
  sha256: string;
  blobs: Blobs;
  /** The file in which the bytes collect. */
  partial: string;
  /** Default: the limit of any asset. */
  maxBytes?: number;
  /** Waits until so many more bytes are allowed, or throws to stop. */
  pace(bytes: number): Promise<void>;
  progress(receivedBytes: number, totalBytes: number | undefined): void;
}

/** A failure that discarded downloaded bytes, as a retry would too. */
export class Wasted extends Error {
  constructor(
    message: string,
    readonly bytes: number,
  ) {
    super(message);
  }
}

/** What the server has is not the file that was asked for. */
export class Corrupt extends Wasted {}

/** Up to this size, a second download is cheap. A login portal's page is smaller. */
export const CHEAP_BYTES = 2 ** 20;
const PORTAL = 'the server sent a web page instead: does the uplink need a login?';

/** What an attempt has learnt of its answer. */
interface Reception {
  resumed?: boolean;
  /** Whether a cut can be told from the end. */
  framed?: boolean;
  /** It looks like a web page. Only the digest tells whether it is one: some servers call every file HTML. */
  page?: boolean;
}

/** One attempt, from where the last one stopped. Leaves a verified partial file, and returns its size. */
export async function transfer(job: Transfer): Promise<number> {
  const { partial } = job;
  await job.blobs.prepare();
  const fromByte = (await sizeOf(partial)) ?? 0;
  const seen: Reception = {};
  const holdsPage = async (): Promise<boolean> =>
    seen.page === true && ((await sizeOf(partial)) ?? 0) < CHEAP_BYTES;
  try {
    await get(job.url, { ...job, fromByte }, (answer) => receive(job, answer, fromByte, seen));
  } catch (error) {
    // The next attempt must not take half a page for the file's first part.
    if (await holdsPage()) await rm(partial, { force: true });
    throw error;
  }
  const { sha256, size } = await withFile(partial, 'r', (file) => digestOf(file, job.signal));
  if (sha256 === job.sha256) return size;
  if (await holdsPage()) {
    await rm(partial);
    throw new Error(PORTAL);
  }
  const mismatch = `its SHA-256 is ${sha256}, not ${job.sha256}`;
  // Without a length, a cut looks like the end. The next attempt asks for the rest, and so finds out.
  if (!seen.framed && size > fromByte) throw new Error(`the download is cut or corrupt: ${mismatch}`);
  await rm(partial);
  const advice = seen.resumed ? 'it may have changed on the server part-way' : 'check the url and the sha256';
  throw new Corrupt(`the download is corrupt: ${mismatch}; ${advice}`, size);
}

async function receive(job: Transfer, answer: Answer, fromByte: number, seen: Reception): Promise<void> {
  const { blobs, partial, maxBytes = LIMITS.imageBytes } = job;
  if (answer.status === 416 && fromByte > 0) return void (seen.resumed = seen.framed = true);
  const { startByte, totalBytes } = extentOf(answer, fromByte);
  seen.resumed = startByte > 0;
  seen.framed = totalBytes !== undefined || Boolean(answer.header('transfer-encoding'));

  let receivedBytes = startByte;
  function checkSize(bytes: number): void {
    if (bytes <= maxBytes) return;
    if (seen.page && bytes < CHEAP_BYTES) throw new Error(PORTAL);
    throw new Corrupt(`the download is larger than the limit of ${formatSize(maxBytes)}`, receivedBytes);
  }
  /** A login portal must not cost the part that is already here, so that goes only when the first bytes are seen. */
  async function begin(first: Buffer): Promise<void> {
    const page = answer.status === 200 && isWebPage(job.url, answer, first);
    if (page && fromByte > 0 && (totalBytes ?? 0) < CHEAP_BYTES) throw new Error(PORTAL);
    seen.page = page;
    checkSize(totalBytes ?? 0);
    // The length of a raw disk says nothing of the room that it needs, since its zeros become holes.
    const head = startByte > 0 ? await startOf(fileBytes(partial), SECTOR) : first;
    if (!hasMagic(head, BOOT_SIGNATURE)) await checkRoom(blobs.root, (totalBytes ?? 0) - fromByte);
    if (startByte < fromByte) await truncate(partial, startByte);
  }
  const body = answer.body[Symbol.asyncIterator]();
  const first = await body.next();
  if (!first.done) await begin(first.value);
  async function* paced(): AsyncGenerator<Uint8Array> {
    for (let next = first; !next.done; next = await body.next()) {
      const chunk = next.value;
      checkSize(receivedBytes + chunk.length);
      yield chunk;
      receivedBytes += chunk.length;
      if (!seen.page || receivedBytes >= CHEAP_BYTES) job.progress(receivedBytes, totalBytes);
      await job.pace(chunk.length);
    }
  }
  try {
    await withFile(partial, 'a', (file) => appendAll(file, blobs.root, paced()));
  } catch (error) {
    if (!(error instanceof NoRoom)) throw error;
    // The store needs the room more than a download that cannot finish.
    await rm(partial, { force: true });
    throw new Wasted(error.message, receivedBytes);
  }
  if (receivedBytes < (totalBytes ?? 0)) throw new Error('the server sent only a part of the file');
  if (receivedBytes === 0 && fromByte > 0) throw new Error('the server sent nothing');
}

function isWebPage(url: URL, answer: Answer, first: Buffer): boolean {
  if (/\.(html?|xml)$/.test(url.pathname)) return false;
  const type = answer.header('content-type') ?? '';
  return /^(text\/html|application\/xhtml)/i.test(type) || WEB_PAGE.test(first.toString('latin1', 0, 512));
}

/** Which part of the file an answer holds. A server may ignore Range (RFC 9110, 14.2). */
function extentOf(answer: Answer, fromByte: number): { startByte: number; totalBytes?: number } {
  if (answer.status === 206) {
    const [, start, total] =
      /^bytes[ =](\d+)-\d+\/(?:(\d+)|\*)$/.exec(answer.header('content-range') ?? '') ?? [];
    if (!(Number(start) <= fromByte)) throw new Error('the server sent a range that was not requested');
    return { startByte: Number(start), totalBytes: total ? Number(total) : undefined };
  }
  if (answer.status !== 200) throw refusal(answer.status);
  const length = answer.header('content-length');
  return { startByte: 0, totalBytes: length ? Number(length) : undefined };
}
