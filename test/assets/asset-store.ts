import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { openAssets } from '../../agent/assets/assets.ts';
import { assetStore } from '../../agent/site/store/assets.ts';
import { openDatabase } from '../../agent/site/store/database.ts';
import { defer, tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';

export const MINUTE = 60_000;
export const DAY = 1440 * MINUTE;

export const sha256Of = (bytes) => createHash('sha256').update(bytes).digest('hex');

/** The assets of one agent, running, on a real store and a clock that can be moved. */
export function openSite({ stateDir = tempDir('state'), dir = tempDir('srv'), ...options } = {}) {
  const db = openDatabase(stateDir);
  const logs = [];
  const write = (fields, message) => logs.push({ ...fields, message });
  const log = { debug: write, info: write, warn: write, error: write, child: () => log };
  const skew = { wall: 0, monotonic: 0 };
  const clock = { now: () => Date.now() + skew.wall, monotonic: () => performance.now() + skew.monotonic };
  const assets = openAssets({
    stateDir,
    assetDirs: [dir],
    downloads: {},
    store: assetStore(db),
    clock,
    log,
    env: {},
    ...options,
    timing: { retry: { firstMs: 20, maxMs: 100 }, ...options.timing },
  });
  const stop = new AbortController();
  const running = assets.run(stop.signal, () => undefined);
  async function close() {
    stop.abort();
    await running;
    db.close();
  }
  defer(close);

  return {
    assets,
    db,
    dir,
    stateDir,
    logs,
    close,
    async restart() {
      await close();
      return openSite({ stateDir, dir, ...options });
    },
    pass(ms) {
      skew.wall += ms;
      skew.monotonic += ms;
    },
    setClock(nowMs) {
      skew.wall = nowMs - Date.now();
    },
    put(path, bytes) {
      mkdirSync(dirname(join(dir, path)), { recursive: true });
      writeFileSync(join(dir, path), bytes);
      return { path };
    },
    /** Waits until a source reaches the wanted state, and returns that state. */
    until: (wanted, source) =>
      eventually(async () => {
        const state = await assets.resolve(source);
        if (state.state !== wanted) throw new Error(`not ${wanted}: ${JSON.stringify(state)}`);
        return state;
      }),
    read: (asset, subpath?) => readFileSync(assets.file(asset, subpath).path),
    onDisk(folder = 'sha256') {
      const path = join(stateDir, 'assets', folder);
      return existsSync(path) ? readdirSync(path).sort() : [];
    },
  };
}

/** A server on loopback. `handle` also gets the count of earlier requests. */
export async function serve(handle, create = createServer, address = '127.0.0.1') {
  const requests = [];
  const server = create((request, response) => handle(request, response, requests.push(request) - 1));
  await new Promise((listening) => server.listen(0, address, listening));
  defer(() => server.close().closeAllConnections());
  const { port } = server.address();
  return {
    port,
    url: `http://${address}:${port}`,
    requests,
    ranges: () => requests.map((one) => one.headers.range),
  };
}

/** Answers with a file, or the range asked for. With `upTo`, the answer stays open after that byte. */
export function sendFile(request, response, bytes, upTo = bytes.length) {
  const from = Number(/\d+/.exec(request.headers.range ?? '0')[0]);
  if (from > 0 && from >= bytes.length) return response.writeHead(416).end();
  response.writeHead(from ? 206 : 200, {
    'content-length': bytes.length - from,
    ...(from && { 'content-range': `bytes ${from}-${bytes.length - 1}/${bytes.length}` }),
  });
  response[upTo < bytes.length ? 'write' : 'end'](bytes.subarray(from, upTo));
}
