import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { controlSocketPath } from '../../agent/daemon/state-dir.ts';

/** Asks the control socket directly. Starting a command for each poll would take CPU time from the import. */
export async function isReady(stateDir: string): Promise<boolean> {
  const asking = request({ socketPath: controlSocketPath(stateDir), method: 'POST', path: '/call/pxes' });
  const [response] = await once(asking.end('[]'), 'response');
  const [{ status }] = JSON.parse(await text(response)).result;
  return status.conditions.some(({ type, status }) => type === 'Ready' && status === 'True');
}
