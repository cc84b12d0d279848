/** The command's end of the control socket. */
import { type IncomingMessage, type OutgoingHttpHeaders, request } from 'node:http';
import type { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import type { Command } from 'commander';
import { isOlder } from '../../api/compatibility.ts';
import type { Config } from '../../api/config.ts';
import { LEASE_DURATION_SECONDS } from '../../api/lease.ts';
import type { Operations } from '../../daemon/admin/operations.ts';
import { loadConfig } from '../../daemon/config.ts';
import { findControlSocket, NOTE_HEADER } from '../../daemon/state-dir.ts';
import { codeOf } from '../../lib/errors.ts';
import { formatDuration } from '../../lib/units.ts';
import type { PxeView } from '../../site/status/views.ts';
import { hubClock, type HubOptions, withHub } from './hub.ts';
import { warn } from './output.ts';

export interface Client {
  config: Config;
  call<Name extends keyof Operations>(
    name: Name,
    ...args: Parameters<Operations[Name]>
  ): Promise<Awaited<ReturnType<Operations[Name]>>>;
  open(path: string, body?: string | Readable, headers?: OutgoingHttpHeaders): Promise<IncomingMessage>;
}

export type Caller = Pick<Client, 'call'>;

/** No agent listens on the control socket. */
export class NotRunningError extends Error {}

export const configFlag = (command: Command): string | undefined =>
  command.optsWithGlobals<{ config?: string }>().config;

export async function clientOf(command: Command): Promise<Client> {
  const { config, problem } = await loadConfig(configFlag(command));
  if (problem) warn(`warning: the config is faulty, so the last good one is used: ${problem}`);
  return clientFor(config);
}

/** Without `--site`, the agent on this host answers. With it, the hub does in that site's place. */
export async function callerOf(command: Command): Promise<Caller> {
  const { site, ...options } = command.opts<HubOptions & { site?: string }>();
  if (site === undefined) {
    if (options.kubeconfig !== undefined)
      throw new Error('--kubeconfig is for the hub: name the site with --site');
    return clientOf(command);
  }
  const { callAsUser } = await import('../../hub/actions/commands.ts');
  let isSaid = false;
  const call = (name: keyof Operations, ...args: unknown[]): Promise<unknown> =>
    withHub(options, async (client) => {
      const now = await hubClock(client);
      return callAsUser(client, site, name, args, ({ agent }) => {
        if (isSaid) return;
        isSaid = true;
        warn(`site/${site} ${lastHeardOf(agent && now() - agent.lastSeen)}`);
        if (agent && isOlder(agent))
          warn(
            'warning: its agent is older than this command, and wipes disks by its own rules: upgrade pxelet there',
          );
      });
    });
  return { call: call as Caller['call'] };
}

export async function getPxe(client: Caller, name: string): Promise<PxeView> {
  const pxe = (await client.call('pxes')).find(({ metadata }) => metadata.name === name);
  if (!pxe) throw new Error(`there is no PXE ${name}: "pxelet get pxes" lists them`);
  return pxe;
}

function lastHeardOf(ageMs: number | undefined): string {
  if (ageMs === undefined) return 'has never been heard of';
  const isSilent = ageMs >= LEASE_DURATION_SECONDS * 1000;
  return `was last heard of ${formatDuration(ageMs)} ago${isSilent ? ': it is silent, and gets edits when it returns' : ''}`;
}

export function clientFor(config: Config, signal?: AbortSignal): Client {
  const socketPath = findControlSocket(config.stateDir);
  let lastNote: string | undefined;

  const open: Client['open'] = (path, body, headers) =>
    new Promise((resolve, reject) => {
      const outgoing = request(
        { socketPath, path, headers, signal, method: body === undefined ? 'GET' : 'POST', agent: false },
        (response) => {
          // A standby that has no active agent to pass the command to.
          if (response.statusCode === 503) return resolve(resultOf(response));
          const note = response.headers[NOTE_HEADER]?.toString();
          if (note && note !== lastNote) warn(note);
          lastNote = note ?? lastNote;
          resolve(response);
        },
      );
      outgoing.on('error', (error) => reject(explain(error, socketPath)));
      if (typeof body === 'object') body.on('error', reject).pipe(outgoing);
      else outgoing.end(body);
    });

  return {
    config,
    open,
    call: async (name, ...args) => resultOf<never>(await open(`/call/${name}`, JSON.stringify(args))),
  };
}

export async function resultOf<T>(response: IncomingMessage): Promise<T> {
  const { result, error } = (await json(response)) as { result: T; error?: string };
  if (error !== undefined) throw new Error(error);
  return result;
}

function explain(error: Error, socketPath: string): Error {
  switch (codeOf(error)) {
    case 'ENOENT':
    case 'ECONNREFUSED':
      return new NotRunningError(
        `no agent listens at ${socketPath}: start it with "systemctl start pxelet" or "pxelet run", or name its --config`,
      );
    case 'EACCES':
      return new Error(`only the agent's own user and root may open ${socketPath}: try sudo`);
    default:
      return new Error(
        `the connection to the agent broke before it answered (${error.message}): check whether the command took effect`,
      );
  }
}
