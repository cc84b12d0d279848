import { createServer, type IncomingMessage } from 'node:http';
import { serveUntilAborted } from '../../lib/http-server.ts';
import type { Service } from '../../lib/service.ts';
import { isRebound, type Reply, send, targetOf, text } from '../../web/http.ts';
import type { RunningAgent } from './agent.ts';
import { snapshotsOf } from './snapshot.ts';

/** Keeps file descriptors free for the boot services. */
const MAX_CONNECTIONS = 64;

/** The read-only admin port. The page and prom-client are loaded when they are first asked for. */
export function adminPort(agent: RunningAgent): Service {
  const { site } = agent;
  const snapshot = snapshotsOf(agent);
  let metrics: Promise<() => Promise<string>> | undefined;

  async function reply(request: IncomingMessage): Promise<Reply> {
    const { path, query } = targetOf(request);
    if (request.method !== 'GET' && request.method !== 'HEAD') return text(405, 'this port is read-only');
    if (path === '/healthz') return text(200, 'ok');
    if (isRebound(request, site.config().admin.listen.host))
      return text(421, 'on loopback, ask for this port by its address or as localhost');
    if (path === '/readyz') return readiness(agent);
    if (path === '/metrics') {
      metrics ??= import('./metrics.ts').then(({ createMetrics }) => createMetrics(agent, snapshot));
      return { type: 'text/plain; version=0.0.4', body: await (await metrics)() };
    }
    const [{ FILES }, { statusPage }] = await Promise.all([
      import('../../web/frame.ts'),
      import('./page.ts'),
    ]);
    if (path !== '/') return FILES.get(path) ?? text(404, 'not found');
    return statusPage(site, await snapshot(), query);
  }

  return (signal, ready) => {
    const server = createServer((request, response) => void send(response, reply(request)));
    server.maxConnections = MAX_CONNECTIONS;
    return serveUntilAborted(server.setTimeout(30_000), site.config().admin.listen, signal, ready);
  };
}

function readiness(agent: RunningAgent): Reply {
  if (agent.ready()) return text(200, 'ok');
  const waiting = agent.parts().filter((part) => !part.ready);
  return text(503, waiting.map(({ name, error }) => `${name}: ${error ?? 'starting'}`).join('\n'));
}
