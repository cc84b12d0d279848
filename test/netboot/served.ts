/** The TFTP and HTTP services around a table of files. */
import { createHash } from 'node:crypto';
import { closeSync, ftruncateSync, openSync, statSync, writeFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import type { StoredFile } from '../../agent/api/asset.ts';
import { configSchema } from '../../agent/api/config.ts';
import type { Link, Links } from '../../agent/api/link.ts';
import { type Ipv4, subnetOf } from '../../agent/lib/ipv4.ts';
import type { Log } from '../../agent/lib/log.ts';
import type { Service } from '../../agent/lib/service.ts';
import type { BootFile, FileBoot, FileRequest } from '../../agent/netboot/contract.ts';
import { defer, tempDir } from '../lab/cleanup.ts';

export function link(name: string, address: string, prefix: number, more: Partial<Link> = {}): Link {
  return {
    network: configSchema.parse({ networks: [{ interface: name }] }).networks[0],
    index: 1,
    mtu: 1500,
    address: address as Ipv4,
    subnet: subnetOf(address as Ipv4, prefix),
    relayed: false,
    ...more,
  };
}

export function settableLinks(...initial: Link[]): Links & { set(...links: Link[]): void } {
  const changes = new EventTarget();
  let current = initial;
  return {
    current: () => current,
    onChange: (listener, signal) => changes.addEventListener('change', listener, { signal }),
    set(...links) {
      current = links;
      changes.dispatchEvent(new Event('change'));
    },
  };
}

/** Deterministic bytes with no repeating pattern that could hide a misplaced block. */
export function noise(length: number): Buffer {
  return createHash('shake128', { outputLength: length }).update(String(length)).digest();
}

export function storedAt(path: string): StoredFile {
  return { path, size: statSync(path).size, sha256: createHash('sha256').update(path).digest('hex') };
}

export function stored(bytes: Buffer): StoredFile {
  const path = join(tempDir('file'), 'content');
  writeFileSync(path, bytes);
  return storedAt(path);
}

/** A sparse file, with `texts` at the given offsets. */
export function sparse(size: number, texts: Record<number, string> = {}): StoredFile {
  const { path } = stored(Buffer.alloc(0));
  const fd = openSync(path, 'r+');
  ftruncateSync(fd, size);
  for (const [position, text] of Object.entries(texts)) writeSync(fd, text, Number(position));
  closeSync(fd);
  return storedAt(path);
}

/** What both services need, and a record of what they did with it. */
export function recorder(files: Record<string, BootFile['content']>) {
  const seen = {
    asked: [] as FileRequest[],
    delivered: [] as string[],
    reports: [] as string[],
    outcomes: [] as string[],
    bytes: 0,
    logs: [] as object[],
  };
  const faults = { open: false, commit: false };
  const failIf = (fault: boolean) => {
    if (fault) throw new Error('the disk is full');
  };
  const boot: FileBoot = {
    open(request) {
      seen.asked.push(request);
      failIf(faults.open);
      if (!Object.hasOwn(files, request.path)) return undefined;
      return {
        content: files[request.path],
        beforeLastByte() {
          failIf(faults.commit);
          seen.delivered.push(request.path);
        },
      };
    },
    report(request, body) {
      failIf(faults.commit);
      return request.path === 'done' && seen.reports.push(body) > 0;
    },
  };
  const write = (fields: object, message: string) => void seen.logs.push({ ...fields, message });
  const log: Log = { debug: write, info: write, warn: write, error: write, child: () => log };
  const count = (outcome: string, bytes = 0) => {
    seen.outcomes.push(outcome);
    seen.bytes += bytes;
  };
  return { seen, faults, parts: { boot, log, count, links: settableLinks(link('lo', '127.0.0.1', 8)) } };
}

/** Resolves once it listens. */
export async function run(service: Service) {
  const controller = new AbortController();
  let ended!: Promise<void>;
  await new Promise<void>((ready, reject) => (ended = service(controller.signal, ready)).catch(reject));
  const stop = () => {
    controller.abort();
    return ended;
  };
  defer(() => stop().catch(() => {}));
  return { ended, stop };
}
