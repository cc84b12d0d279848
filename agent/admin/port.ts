import { createServer, type ServerResponse } from 'node:http';
import type { Service } from '../base/service.ts';
import type { RunningAgent } from './agent.ts';
import { serveUntilAborted } from './listen.ts';

function answer(response: ServerResponse, status: number, text: string): void {
  response.writeHead(status, { 'content-type': 'text/plain; charset=utf-8' }).end(`${text}\n`);
}

/** The read-only admin port. */
export function adminPort(agent: RunningAgent): Service {
  return (signal, ready) => {
    const server = createServer((request, response) => {
      const [path] = (request.url ?? '').split('?');
      if (request.method !== 'GET' && request.method !== 'HEAD')
        return answer(response, 405, 'this port is read-only');
      if (path === '/healthz') return answer(response, 200, 'ok');
      if (path !== '/readyz') return answer(response, 404, 'not found');
      if (agent.ready()) return answer(response, 200, 'ok');
      const waiting = agent.parts().filter((part) => !part.ready);
      answer(response, 503, waiting.map(({ name, error }) => `${name}: ${error ?? 'starting'}`).join('\n'));
    });
    return serveUntilAborted(server, agent.site.config().admin.listen, signal, ready);
  };
}
