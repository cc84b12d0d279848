/** A damaged store of each released format still gives up its install records. */
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { eventually } from '../../lab/eventually.ts';
import { createLan, type Lan } from '../../lab/lan.ts';
import { secretNamed } from '../../lab/objects.ts';
import { plugInStandIn } from '../../lab/stand-in.ts';
import * as format12 from './format-12-site.ts';
import * as format6 from './released-site.ts';

const SECRETS = [format12.SERVER_SECRET, secretNamed('login', { password: 'made-up' })];

let lan: Lan;
beforeAll(async () => void (lan = await createLan()));

/** Zeroes the schema's page, wherever the file and its journal have it. SQLite then reaches no row. */
function damage(stateDir: string): void {
  for (const file of ['pxelet.db', 'pxelet.db-wal'].map((name) => join(stateDir, name))) {
    const bytes = readFileSync(file);
    for (let at; (at = bytes.indexOf('SQLite format 3\0')) >= 0;) bytes.fill(0, at, at + 1024);
    writeFileSync(file, bytes);
  }
}

test.each([
  { format: 6, site: format6, spared: ['installed', 'installing', 'reinstalling', 'till-failed'] },
  { format: 12, site: format12, spared: ['server', 'installed', 'restarting', 'renamed', 'replaced'] },
])(
  'format $format: with no peer, its PXEs are applied again and wipe no installed box',
  async ({ site, spared }) => {
    const agent = await site.createSiteAgent(lan);
    await site.putStore(agent);
    damage(agent.stateDir);
    agent.configure({ cluster: undefined });
    await agent.start();
    expect(readdirSync(agent.stateDir).join()).toContain('damaged');

    const { pxes, machines } = site.SEEN.get;
    const files = pxes.map(({ apiVersion, kind, metadata: { name }, spec }) => ({
      apiVersion,
      kind,
      metadata: { name },
      spec,
    }));
    await agent.apply(...SECRETS, ...files);
    await eventually(async () => expect(await agent.get('machines')).toHaveLength(machines.length));

    for (const name of spared) {
      const { spec, status } = machines.find(({ metadata }) => metadata.name === name);
      const now = JSON.parse(await agent.cli(['get', 'machine', name, '-o', 'json'])).status;
      expect(now.install, name).toMatchObject({ startedAt: status.install.startedAt });
      const box = await plugInStandIn(lan, spec.macs[0]);
      expect((await box.boot()).image, name).toEqual([]);
    }
    await agent.stop();
  },
);
