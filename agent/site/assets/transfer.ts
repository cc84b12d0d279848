import { rm, truncate } from 'node:fs/promises';
import { appendAll, type Blobs, digestOf, NoRoom, sizeOf, withFile } from './blobs.ts';
import { type Answer, get, refusal, type RequestOptions } from './request.ts';

export interface Transfer extends Omit<RequestOptions, 'fromByte'> {
  url: URL;
  sha256: string;
  blobs: Blobs;
  /** Waits until so many more bytes are allowed, or throws to stop. */
  pace(bytes: number): Promise<void>;
  progress(receivedBytes: number, totalBytes: number | undefined): void;
}

/** A failure that spent the link on bytes that had to be thrown away, and would do so again. */
export class Wasted extends Error {
  constructor(
    message: string,
    readonly bytes: number,
  ) {
    super(message);
  }
}

/** One attempt, from where the last one stopped. Leaves a verified partial file, and returns its size. */
export async function transfer(job: Transfer): Promise<number> {
  const partial = job.blobs.partialOf(job.sha256);
  await job.blobs.prepare();
  const fromByte = (await sizeOf(partial)) ?? 0;
  const { resumed, framed } = await get(job.url, { ...job, fromByte }, (answer) =>
    receive(job, answer, fromByte),
  );
  const { sha256, size } = await withFile(partial, 'r', (file) => digestOf(file, job.signal));
  if (sha256 === job.sha256) return size;
  const mismatch = `its SHA-256 is ${sha256}, not ${job.sha256}`;
  // Without a length, a cut looks like the end. The next attempt asks for the rest, and so finds out.
  if (!framed && size > fromByte) throw new Error(`the download is cut or corrupt: ${mismatch}`);
  await rm(partial);
  const advice = resumed ? 'it may have changed on the server part-way' : 'check the url and the sha256';
  throw new Wasted(`the download is corrupt: ${mismatch}; ${advice}`, size);
}

async function receive(
  job: Transfer,
  answer: Answer,
  fromByte: number,
): Promise<{ resumed: boolean; framed: boolean }> {
  const { blobs, sha256 } = job;
  const partial = blobs.partialOf(sha256);
  if (answer.status === 416 && fromByte > 0) return { resumed: true, framed: true };
  const { startByte, totalBytes } = extentOf(job.url, answer, fromByte);
  await blobs.prepare(Math.max(0, (totalBytes ?? 0) - fromByte));
  if (startByte < fromByte) await truncate(partial, startByte);

  let receivedBytes = startByte;
  async function* paced(): AsyncGenerator<Uint8Array> {
    for await (const chunk of answer.body) {
      yield chunk;
      receivedBytes += chunk.length;
      job.progress(receivedBytes, totalBytes);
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
  if (receivedBytes < (totalBytes ?? 0)) throw new Error('the server sent only a part');
  return {
    resumed: startByte > 0,
    framed:
      totalBytes !== undefined || Boolean(answer.header('transfer-encoding')) || isPortal(job.url, answer),
  };
}

function isPortal(url: URL, answer: Answer): boolean {
  return /^text\/html/i.test(answer.header('content-type') ?? '') && !/\.html?$/.test(url.pathname);
}

/** Which part of the file an answer holds. A server may ignore Range (RFC 9110, 14.2). */
function extentOf(url: URL, answer: Answer, fromByte: number): { startByte: number; totalBytes?: number } {
  if (answer.status === 206) {
    const [, start, total] =
      /^bytes[ =](\d+)-\d+\/(?:(\d+)|\*)$/.exec(answer.header('content-range') ?? '') ?? [];
    if (!(Number(start) <= fromByte)) throw new Error('the server sent another range than was asked for');
    return { startByte: Number(start), totalBytes: total ? Number(total) : undefined };
  }
  if (answer.status !== 200) throw refusal(answer.status);
  // A login portal must not cost the part that is already here.
  if (fromByte > 0 && isPortal(url, answer)) {
    throw new Error('the server sent a web page instead: does the uplink need a login?');
  }
  const length = answer.header('content-length');
  return { startByte: 0, totalBytes: length ? Number(length) : undefined };
}
