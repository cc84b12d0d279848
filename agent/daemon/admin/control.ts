/**
 * The control socket speaks HTTP. `POST /call/NAME` takes an operation's arguments as a JSON list, and
 * gives `{result}` or `{error}`. `GET /events`, `GET /backup` and `POST /assets` stream.
 */
import { chmodSync, existsSync, mkdirSync, rmSync } from 'node:fs';
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from 'node:http';
import { dirname } from 'node:path';
import { json } from 'node:stream/consumers';
import { codeOf, isDiskFault, messageOf } from '../../lib/errors.ts';
import type { Service } from '../../lib/service.ts';
import { writesOf } from '../../site/store/database.ts';
import type { Step } from '../../site/store/steps.ts';
import { controlSocketPath, NOTE_HEADER, spareSocketPath } from '../state-dir.ts';
import type { RunningAgent } from './agent.ts';
import { operationsOf } from './operations.ts';
import { serveUntilAborted } from '../../lib/http-server.ts';

/** A reader that has stopped reading is dropped before it costs more than this. */
const MAX_UNREAD_BYTES = 1 << 20;

/** SQLite's messages, such as "disk I/O error", name neither the disk nor the remedy. */
function explain(error: unknown): string {
  if (!isDiskFault(error) || !codeOf(error)?.startsWith('SQLITE_')) return messageOf(error);
  return `cannot write the store (${messageOf(error)}): make room on the disk of stateDir, or repair it, and try again`;
}

const ONLY_HERE =
  'warning: k3s is away and no standby has this edit, so an agent that takes over lacks it until this one returns';

export const controlSocket = (agent: RunningAgent): Service =>
  serveControl(agent.site.config().stateDir, controlHandler(agent));

export function controlHandler(agent: RunningAgent): RequestListener {
  const { site } = agent;
  const operations = new Map(Object.entries(operationsOf(agent))) as Map<
    string,
    (...args: unknown[]) => unknown
  >;

  function follow(machine: string | undefined, response: ServerResponse): void {
    const closed = new AbortController();
    const send = (step: Step): void => {
      if (machine === undefined || step.machine === machine) response.write(`${JSON.stringify(step)}\n`);
      if (response.writableLength > MAX_UNREAD_BYTES) response.destroy();
    };
    response.on('close', () => closed.abort()).flushHeaders();
    site.machines.timeline.recent(machine).forEach(send);
    site.machines.timeline.onStep(send, closed.signal);
  }

  function sendBackup(response: ServerResponse): void {
    const snapshot = agent.db.serialize();
    response.setHeader('content-type', 'application/vnd.sqlite3').end(snapshot);
  }

  async function perform({ pathname, searchParams }: URL, request: IncomingMessage): Promise<unknown> {
    if (pathname === '/assets')
      return site.assets.importStream(
        request,
        searchParams.get('name') ?? '',
        Number(request.headers['content-length']),
      );
    const operation = operations.get(pathname.replace('/call/', ''));
    if (!operation)
      throw new Error('the running agent does not know this command: restart it after an upgrade');
    // JSON has no undefined, so an argument that was left out arrives as null.
    return operation(...((await json(request)) as unknown[]).map((argument) => argument ?? undefined));
  }

  /** Under failover, a command returns when the standbys have what it did. */
  async function replicating(response: ServerResponse, work: () => Promise<unknown>): Promise<unknown> {
    const { tenure, store } = site;
    if (!tenure) return work();
    const [writes, done] = [writesOf(agent.db), new AbortController()];
    const openIds = (): string =>
      store.requests
        .all()
        .map(({ id }) => id)
        .join();
    const before = openIds();
    let isEdit = false;
    store.onCommit(
      ({ pxes, pins, secrets }) => (isEdit ||= pxes.size + pins.size + secrets.size > 0),
      done.signal,
    );
    const result = await work().finally(() => done.abort());
    if (writesOf(agent.db) === writes) return result;
    const isShared = await tenure.replicated().then(
      () => tenure.holdsLease() || tenure.successors().length > 0,
      () => false,
    );
    // Asking for a retirement, and cancelling it or one machine's upgrade, changes no PXE.
    isEdit ||= openIds() !== before;
    if (isEdit && !isShared) response.setHeader(NOTE_HEADER, ONLY_HERE);
    return result;
  }

  async function handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    try {
      const url = new URL(request.url ?? '', 'http://agent');
      if (url.pathname === '/events') return follow(url.searchParams.get('machine') ?? undefined, response);
      if (url.pathname === '/backup') return sendBackup(response);
      response.end(JSON.stringify({ result: await replicating(response, () => perform(url, request)) }));
    } catch (error) {
      response.end(JSON.stringify({ error: explain(error) }));
    }
  }

  return (request, response) => void handle(request, response);
}

export function serveControl(stateDir: string, listener: RequestListener): Service {
  async function serveAt(path: string, signal: AbortSignal, ready: () => void): Promise<void> {
    // The folder's mode protects the socket from its creation. An old socket is stale, since this process has the store's lock.
    mkdirSync(dirname(path), { recursive: true });
    chmodSync(dirname(path), 0o700);
    rmSync(path, { force: true });
    const server = createServer({ requestTimeout: 0 }, listener);
    return serveUntilAborted(server, { path }, signal, ready);
  }

  return async (signal, ready) => {
    const spare = spareSocketPath(stateDir);
    if (existsSync(spare)) rmSync(spare);
    try {
      await serveAt(controlSocketPath(stateDir), signal, ready);
    } catch (error) {
      if (!isDiskFault(error)) throw error;
      await serveAt(spare, signal, ready);
    }
  };
}
