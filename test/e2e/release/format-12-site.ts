/** The site that commit 286d709 left in `format-12/`, under the present build. */
import { mkdirSync, readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import type { Agent } from '../../lab/agent.ts';
import { type Lan, SERVER_NETWORK } from '../../lab/lan.ts';
import { secretNamed } from '../../lab/objects.ts';
import { local } from '../../lab/process.ts';
import { standInInstaller } from '../../site/installer/box.ts';
import type { Hardware } from '../scripted-node.ts';
import { createAgentAfter, pathOf } from './releases.ts';

export const readFixture = (name: string) => readFileSync(pathOf(`format-12/${name}`));

/** What the release printed just before it was killed. */
export const SEEN = JSON.parse(String(gunzipSync(readFixture('seen.json.gz'))));

/** The boxes as they were at the kill, with their stamps and their restart units. */
export const readBoxes = (): Record<string, Hardware> => JSON.parse(String(readFixture('boxes.json')));

const extract = (name: string, to: string) =>
  local.run(['tar', '-xzf', pathOf(`format-12/${name}.tar.gz`), '--no-same-owner', '-C', to]);

/** An agent with the site's config and asset folder, and no store. */
export async function createSiteAgent(lan: Lan): Promise<Agent> {
  const agent = await createAgentAfter(SEEN.killedAt, lan, {
    networks: [{ ...SERVER_NETWORK, dns: ['192.0.2.1'], unknown: 'inspect' }],
    installerDir: standInInstaller(),
  });
  await extract('srv', agent.assetDir);
  return agent;
}

/** Lays out the state folder as the kill left it. */
export async function putStore({ stateDir }: Agent): Promise<void> {
  mkdirSync(stateDir, { mode: 0o700 });
  await extract('state', stateDir);
}

/** It was applied on site, so no peer has it. */
export const SERVER_SECRET = secretNamed('k3s-server', { token: 'made-up-token' });
