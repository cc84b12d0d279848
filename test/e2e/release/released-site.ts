/** The site that the first release left in `format-6/`, under the present build. */
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { gunzipSync } from 'node:zlib';
import { type Agent, createAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { type Lan, SERVER_NETWORK } from '../../lab/lan.ts';

export const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
export const readFixture = (name: string) => readFileSync(pathOf(`format-6/${name}`));
export const unpack = (name: string, to: string) => writeFileSync(to, gunzipSync(readFixture(`${name}.gz`)));

/** What the release printed just before it was killed, and the URLs that it had given out. */
export const SEEN = JSON.parse(String(readFixture('seen.json')));

/** A cluster that is down. Nothing listens on this port of the site's own loopback. */
function deadKubeconfig(): string {
  const file = join(tempDir('down'), 'kubeconfig');
  const config = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'down', cluster: { server: 'https://127.0.0.1:6443' } }],
    users: [{ name: 'down', user: { token: 'made-up' } }],
    contexts: [{ name: 'down', context: { cluster: 'down', user: 'down' } }],
    'current-context': 'down',
  };
  writeFileSync(file, JSON.stringify(config));
  return file;
}

/** An agent with the site's config and asset folder, and no store. Its clock stands a minute after the kill. */
export async function createSiteAgent(lan: Lan): Promise<Agent> {
  const shift = join(tempDir('clock'), 'shift');
  writeFileSync(shift, String(Date.parse(SEEN.killedAt) + 60_000 - Date.now()));
  const agent = await createAgent({
    host: lan.site,
    config: {
      networks: [{ ...SERVER_NETWORK, dns: ['192.0.2.1'] }],
      http: { port: 8069 },
      cluster: { kubeconfig: deadKubeconfig() },
    },
    env: {
      CLOCK_SHIFT: shift,
      NODE_OPTIONS: `--import=${new URL('../faults/shift-clock.js', import.meta.url)}`,
    },
  });
  cpSync(pathOf('format-6/srv'), agent.assetDir, { recursive: true });
  return agent;
}

/** Lays out the state folder as the kill left it. */
export function putStore({ stateDir }: Agent): void {
  mkdirSync(stateDir, { mode: 0o700 });
  cpSync(pathOf('format-6/state/assets'), join(stateDir, 'assets'), { recursive: true });
  for (const file of ['pxelet.db', 'pxelet.db-wal']) unpack(`state/${file}`, join(stateDir, file));
}
